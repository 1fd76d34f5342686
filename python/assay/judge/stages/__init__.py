"""What is done to a submission, in order: constancy, examiner, speed and limits. All of them run trials."""
