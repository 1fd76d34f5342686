#pragma once

namespace assay {

/// Makes results and goldens name this commit of an outside project, and Assay's own as "assay_commit". A suite's build
/// calls it. The text must outlive the program's work.
void set_project_commit(const char* commit);

}  // namespace assay
