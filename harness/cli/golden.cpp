#include <iomanip>
#include <iostream>
#include <limits>

#include "assay/harness/base/atomic_write.hpp"
#include "assay/harness/base/names.hpp"
#include "assay/harness/base/progress.hpp"
#include "assay/harness/base/table.hpp"
#include "assay/harness/cli/options.hpp"
#include "assay/harness/golden/cases.hpp"
#include "assay/harness/spec/registry.hpp"

namespace assay::cli {
namespace {

namespace fs = std::filesystem;

enum class State : uint8_t { kCurrent, kFileOnly, kMissing, kStale, kUnreadable, kOrphaned };

constexpr auto kStates = names_of<State>("state", {
                                                      {State::kCurrent, "up to date"},
                                                      {State::kFileOnly, "file only"},
                                                      {State::kMissing, "missing"},
                                                      {State::kStale, "stale"},
                                                      {State::kUnreadable, "unreadable"},
                                                      {State::kOrphaned, "orphaned"},
                                                  });

struct Finding {
  State state = State::kCurrent;
  std::string why;
};

/// Without a device, the reference is not run.
Finding examine(const SelectedCase& selected, const fs::path& path, std::optional<at::DeviceType> device) {
  if (!fs::exists(path)) {
    return {.state = State::kMissing};
  }
  Golden golden;
  try {
    golden = read_golden(path);
  } catch (const NewerFormat&) {
    throw;  // Not ours to overwrite.
  } catch (const InvalidArgument& error) {
    return {.state = State::kUnreadable, .why = error.what()};
  }
  std::string why = device ? why_stale(golden, *selected.spec, selected.item.params, *device)
                           : why_mismatched(golden, *selected.spec, selected.item.params);
  if (why.empty() && golden.case_name != selected.item.name) {
    why = "it belongs to the case '" + golden.case_name + "'";
  }
  return {.state = why.empty() ? State::kCurrent : State::kStale, .why = why};
}

/// Names of the HDF5 files in `folder` that belong to no case, as "<op>/<case>".
std::vector<std::string> find_orphans(const fs::path& folder, const std::vector<std::string>& filters) {
  std::vector<std::string> orphans;
  if (fs::is_directory(folder)) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      const std::string name = entry.path().lexically_relative(folder).replace_extension();
      // macOS keeps a file's attributes in one named "._<file>".
      const bool is_companion = entry.path().filename().string().starts_with("._");
      if (entry.path().extension() == ".h5" && !is_companion && filters_match(filters, name)) {
        orphans.push_back(name);
      }
    }
  }
  for (const SelectedCase& selected : select_cases({})) {
    std::erase(orphans, selected.name());
  }
  std::ranges::sort(orphans);
  return orphans;
}

std::vector<SelectedCase> stored_cases_of(const Options& options) {
  std::vector<SelectedCase> cases = cases_of(options);
  require(!cases[0].item.name.empty(), "ad hoc parameters have no golden; `assay golden export` writes them to a file");
  return cases;
}

void print(const std::string& verdict, const std::string& name, const std::string& why) {
  clear_progress();
  std::cout << std::left << std::setw(12) << verdict << name << '\n' << indented(why) << std::flush;
}

std::string range_of(const at::Tensor& tensor) {
  const at::Tensor values = tensor.to(at::kDouble);
  const at::Tensor finite = values.masked_select(values.isfinite());
  const std::string others =
      finite.numel() < values.numel() ? concat(", ", values.numel() - finite.numel(), " not finite") : "";
  if (finite.numel() == 0) {
    return values.numel() == 0 ? "empty" : "not finite";
  }
  return concat(std::setprecision(4), finite.min().item<double>(), " to ", finite.max().item<double>(), others);
}

}  // namespace

int golden_write(const Options& options) {
  const std::vector<SelectedCase> cases = stored_cases_of(options);
  const at::DeviceType device = device_of(options);
  size_t done = 0;
  size_t written = 0;
  for (const SelectedCase& selected : cases) {
    begin_progress(concat('[', ++done, '/', cases.size(), "] ", selected.name()));
    const fs::path path = golden_path(golden_folder_of(options), selected.spec->name, selected.item.name);
    const Finding finding = options.force ? Finding{} : examine(selected, path, device);
    if (finding.state == State::kCurrent && !options.force) {
      print(kStates.name(finding.state), selected.name(), "");
      continue;
    }
    require_writable(path);
    write_golden(make_golden(*selected.spec, {.case_name = selected.item.name, .params = selected.item.params}, device),
                 path);
    print("written", selected.name(),
          finding.why.empty() ? "" : concat("it was ", kStates.name(finding.state), ": ", finding.why));
    ++written;
  }
  std::cout << written << " written, " << done - written << " up to date\n";
  return kPassed;
}

int golden_verify(const Options& options) {
  const std::vector<SelectedCase> cases = stored_cases_of(options);
  const fs::path folder = golden_folder_of(options);
  const std::optional<at::DeviceType> device = options.files_only ? std::nullopt : std::optional(device_of(options));
  std::map<State, int> counts{{State::kCurrent, 0}};
  const auto record = [&counts](const std::string& name, const Finding& finding) {
    ++counts[finding.state];
    if (finding.state != State::kCurrent) {
      print(kStates.name(finding.state), name, finding.why);
    }
  };
  size_t done = 0;
  for (const SelectedCase& selected : cases) {
    begin_progress(concat('[', ++done, '/', cases.size(), "] ", selected.name()));
    // On a CPU, the reference of one large case can take many minutes.
    const bool left_out =
        device == at::kCPU && selected.item.size == Size::kLarge && !selected.named && options.size.empty();
    try {
      const Finding finding = examine(selected, golden_path(folder, selected.spec->name, selected.item.name),
                                      left_out ? std::nullopt : device);
      record(selected.name(), left_out && finding.state == State::kCurrent ? Finding{State::kFileOnly} : finding);
    } catch (const NewerFormat& error) {
      record(selected.name(), {.state = State::kUnreadable, .why = error.what()});
    }
  }
  for (const std::string& name : find_orphans(folder, options.words)) {
    record(name,
           {.state = State::kOrphaned, .why = "no case has this name: delete " + (folder / name).string() + ".h5"});
  }
  clear_progress();
  if (counts.contains(State::kFileOnly)) {
    std::cout << "On the CPU, the reference runs on a large case only if it is named in full, or with --size large.\n";
  }
  std::cout << join(counts, ", ", [](const auto& entry) {
    return concat(entry.second, ' ', kStates.name(entry.first));
  }) << '\n';
  if (counts.contains(State::kUnreadable)) {
    return kBadInput;
  }
  counts.erase(State::kFileOnly);
  return counts.size() == 1 ? kPassed : kFailed;
}

int golden_show(const Options& options) {
  const Golden golden = read_golden(options.file, options.byte_limit);
  std::cout << "case:       " << golden.operator_name << '/'
            << (golden.case_name.empty() ? "(ad hoc)" : golden.case_name)
            << "\nparameters: " << golden.params.to_string() << "\nfamily:     " << golden.family << ", seed "
            << golden.seed << "\nformat:     version " << golden.format_version() << ", checksums verified\n\n";
  Table table({"dataset", "type", "shape", "values"});
  const auto add = [&table](const std::string& name, const at::Tensor& tensor) {
    if (tensor.defined()) {
      table.add({name, dtype_name(tensor.scalar_type()), format_shape(tensor.sizes()), range_of(tensor)});
    }
  };
  for (const GoldenInput& input : golden.inputs) {
    table.add({"/inputs/" + input.name, dtype_name(input.dtype), format_shape(input.shape),
               input.values.defined() ? range_of(input.values) : concat("by seed, checksum ", input.checksum)});
  }
  for (const auto& [expected, noise, actual, slack, traits] : golden.outputs) {
    const std::string group = "/outputs/" + expected.name;
    table.add({group, dtype_name(expected.dtype), format_shape(expected.shape),
               expected.positions.defined() ? "sampled" : "whole"});
    add(group + "/positions", expected.positions);
    add(group + "/truth", expected.truth);
    add(group + "/may_be_nonfinite", expected.may_be_nonfinite);
    add(group + "/actual", actual);
    for (const auto& [precision, values] : noise) {
      table.add({group + "/noise/" + name_of(precision), "float32", format_shape(expected.truth.sizes()),
                 values.defined() ? range_of(values) : "none: must be equal"});
    }
  }
  std::cout << table;
  for (const auto& [title, texts] :
       {std::pair("failure", golden.failure), std::pair("provenance", golden.provenance)}) {
    std::cout << (texts.empty() ? "" : concat('\n', title, ":\n"));
    for (const auto& [name, value] : texts) {
      std::cout << indented(concat(name, ": ", value));
    }
  }
  return kPassed;
}

int golden_export(const Options& options) {
  const std::vector<SelectedCase> cases = cases_of(options);
  require(cases.size() == 1, "export takes one case, but ", cases.size(), " match");
  require(options.families.size() <= 1, "export takes one --family");
  const GoldenRequest request{
      .case_name = cases[0].item.name,
      .params = cases[0].item.params,
      .family = options.families.empty() ? kNormalFamily : options.families[0],
      .seed = options.seed,
      .whole_bytes = std::numeric_limits<double>::infinity(),
  };
  require_writable(options.file);
  begin_progress(cases[0].name());
  write_golden(make_golden(*cases[0].spec, request, device_of(options)), options.file);
  print("written", options.file, "");
  return kPassed;
}

}  // namespace assay::cli
