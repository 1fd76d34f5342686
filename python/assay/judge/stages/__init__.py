"""What is done to a submission, in order: preparation, constancy, examiner, gradients, speed and limits."""
