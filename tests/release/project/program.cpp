// The C++ interface of release 0.1.0: every header, and the documented names. It is frozen: see ../README.md.
// The variable GOLDEN names formats/golden.h5. Files are written to the current folder.
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <assay/harness/checks/assess.hpp>
#include <assay/harness/checks/check.hpp>
#include <assay/harness/checks/examine.hpp>
#include <assay/harness/checks/fuzz.hpp>
#include <assay/harness/checks/goldens.hpp>
#include <assay/harness/checks/protocol.hpp>
#include <assay/harness/checks/runner.hpp>
#include <assay/harness/checks/selection.hpp>
#include <assay/harness/cli/cli.hpp>
#include <assay/harness/cli/commands.hpp>
#include <assay/harness/cli/options.hpp>
#include <assay/harness/cli/tally.hpp>
#include <assay/harness/core/device.hpp>
#include <assay/harness/core/elementwise.hpp>
#include <assay/harness/core/gpu_monitor.hpp>
#include <assay/harness/core/names.hpp>
#include <assay/harness/core/precision.hpp>
#include <assay/harness/core/progress.hpp>
#include <assay/harness/core/provenance.hpp>
#include <assay/harness/core/random.hpp>
#include <assay/harness/core/shape.hpp>
#include <assay/harness/core/stream_hold.hpp>
#include <assay/harness/core/table.hpp>
#include <assay/harness/core/tensors.hpp>
#include <assay/harness/files/atomic_write.hpp>
#include <assay/harness/files/golden.hpp>
#include <assay/harness/files/golden_format.hpp>
#include <assay/harness/files/hdf5_errors.hpp>
#include <assay/harness/files/hdf5_file.hpp>
#include <assay/harness/files/hdf5_reader.hpp>
#include <assay/harness/files/hdf5_types.hpp>
#include <assay/harness/files/hdf5_writer.hpp>
#include <assay/harness/files/limits.hpp>
#include <assay/harness/gtest/matches_golden.hpp>
#include <assay/harness/gtest/matches_reference.hpp>
#include <assay/harness/gtest/suite.hpp>
#include <assay/harness/guards/buffer.hpp>
#include <assay/harness/guards/guards.hpp>
#include <assay/harness/guards/rig.hpp>
#include <assay/harness/inputs/family.hpp>
#include <assay/harness/inputs/generate.hpp>
#include <assay/harness/raw/elements.hpp>
#include <assay/harness/raw/golden_file.hpp>
#include <assay/harness/raw/tally.hpp>
#include <assay/harness/spec/candidate.hpp>
#include <assay/harness/spec/params.hpp>
#include <assay/harness/spec/problem.hpp>
#include <assay/harness/spec/registry.hpp>
#include <assay/harness/spec/spec.hpp>
#include <assay/harness/timing/benchmarks.hpp>
#include <assay/harness/timing/ceilings.hpp>
#include <assay/harness/timing/contest.hpp>
#include <assay/harness/timing/estimates.hpp>
#include <assay/harness/timing/graphed.hpp>
#include <assay/harness/timing/tf32_scope.hpp>
#include <assay/harness/timing/timer.hpp>
#include <assay/harness/verdict/diagnosis.hpp>
#include <assay/harness/verdict/rules.hpp>
#include <assay/harness/verdict/shake.hpp>
#include <assay/harness/verdict/statistics.hpp>
#include <assay/harness/verdict/truth.hpp>
#include <assay/harness/verdict/verdict.hpp>
#include <assay/kernels/common/accuracy.hpp>
#include <assay/kernels/common/arithmetic.hpp>
#include <assay/kernels/common/choose_path.hpp>
#include <assay/kernels/common/divisor.hpp>
#include <assay/kernels/common/error.hpp>
#include <assay/kernels/common/host_device.hpp>
#include <assay/kernels/common/projection.hpp>
#include <assay/kernels/common/shape.hpp>
#include <assay/kernels/common/target.hpp>
#include <assay/kernels/conv_transpose3d/conv_transpose3d.hpp>
#include <assay/kernels/conv_transpose3d/gemm_layout.hpp>
#include <assay/kernels/conv_transpose3d/paths.hpp>
#include <assay/kernels/conv_transpose3d/point.hpp>
#include <assay/kernels/deconv_norm_pool_gelu/deconv_norm_pool_gelu.hpp>
#include <assay/kernels/deconv_norm_pool_gelu/paths.hpp>
#include <assay/kernels/lstm/lstm.hpp>
#include <assay/kernels/lstm/paths.hpp>
#include <assay/kernels/max_pool3d/max_pool3d.hpp>
#include <assay/kernels/max_pool3d/window.hpp>
#include <assay/kernels/triangle_attention/flash.hpp>
#include <assay/kernels/triangle_attention/paths.hpp>
#include <assay/kernels/triangle_attention/triangle_attention.hpp>
#include <assay/operators/common/arguments.hpp>
#include <assay/operators/common/candidates.hpp>
#include <assay/operators/common/torch_op.hpp>
#include <assay/operators/conv_transpose3d/binding.hpp>
#include <assay/operators/conv_transpose3d/spec.hpp>
#include <assay/operators/deconv_norm_pool_gelu/binding.hpp>
#include <assay/operators/deconv_norm_pool_gelu/spec.hpp>
#include <assay/operators/lstm/binding.hpp>
#include <assay/operators/lstm/few_launches.hpp>
#include <assay/operators/lstm/spec.hpp>
#include <assay/operators/max_pool3d/binding.hpp>
#include <assay/operators/max_pool3d/spec.hpp>
#include <assay/operators/triangle_attention/binding.hpp>
#include <assay/operators/triangle_attention/spec.hpp>
#include <assay/reference/conv_transpose3d.hpp>
#include <assay/reference/deconv_norm_pool_gelu.hpp>
#include <assay/reference/lstm.hpp>
#include <assay/reference/max_pool3d.hpp>
#include <assay/reference/triangle_attention.hpp>
#include <cstdlib>
#include <sstream>

namespace {

using assay::Grade;
using assay::Precision;
using assay::Shape;
using assay::Status;
using assay::Tensors;

Tensors product(const Tensors& inputs) { return {inputs[0].matmul(inputs[1].t())}; }

void right(assay::Call& call) { call.outputs[0].copy_(product(call.inputs)[0]); }

void wrong_at_one_place(assay::Call& call) {
  right(call);
  call.outputs[0][2][3].add_(1);
}

void changes_its_input(assay::Call& call) {
  right(call);
  call.inputs[0].zero_();
}

assay::Problem product_problem(const assay::Params& params) {
  const int64_t rows = params.integer("rows");
  const int64_t width = params.integer("width");
  assay::require(rows > 0, "rows must be positive");
  return {
      .inputs = {{.name = "x", .shape = {rows, width}, .batch_axis = 0, .input_channel_axis = 1},
                 {"weight", {5, width}, assay::Role::kWeight, at::kFloat, assay::Distribution::uniform(-1, 1)}},
      .outputs = {{.name = "y", .shape = {rows, 5}, .dtype = at::kFloat, .batch_axis = 0, .sums_products = true}},
      .reference = product,
      .flops = 10.0 * static_cast<double>(rows * width),
  };
}

assay::Spec product_spec() {
  return {
      .name = "product",
      .parameters = {{"rows", "", "rows of x"}, {"width", "16", "columns of x"}},
      .precisions = {Precision::kFp32, Precision::kTf32},
      .problem = product_problem,
      .cases = {{.name = "small", .params = "rows=6", .size = assay::Size::kSmall, .benchmark = true},
                {.name = "odd", .params = "rows=3 width=7", .layout = assay::Layout::kMisaligned}},
      .candidates = {{.name = "right",
                      .run = right,
                      .route = [](const assay::Call&) { return assay::Route{.path = "plain", .workspace_bytes = 64}; },
                      .on_cpu = true,
                      .on_cuda = false}},
      .baselines = {{.name = "again",
                     .prepare = [](const assay::Params&, const Tensors& in) { return [in] { return product(in); }; },
                     .on_cpu = true}},
      .draw = [](assay::Random& random) { return assay::Params().set_integers("rows", {random.between(1, 4)}); },
  };
}

const assay::Registration kProduct(product_spec);
const assay::Registration kWrongProduct("product", [] {
  return std::vector<assay::Candidate>{
      {.name = "wrong", .run = wrong_at_one_place, .on_cpu = true, .coverage = assay::Coverage::kOnRequest}};
});

assay::Problem small_problem() { return assay::find_spec("product").make_problem("rows=6"); }

Tensors normal_inputs() {
  return assay::generate_inputs(small_problem(), assay::find_spec("product").family(assay::kNormalFamily), 0, at::kCPU);
}

assay::Check check_of(const char* candidate) {
  return {.operator_name = "product",
          .case_name = "small",
          .params = "rows=6 width=16",
          .layout = assay::Layout::kStrided,
          .family = assay::kNormalFamily,
          .seed = 3,
          .precision = Precision::kFp32,
          .device = at::kCPU,
          .candidate = candidate,
          .guarding = assay::Guarding::kGuarded};
}

std::string golden_file() {
  const char* path = std::getenv("GOLDEN");
  return path == nullptr ? "" : path;
}

/// Runs the command line. GOLDEN stands for that file.
int command(const std::string& line) {
  std::istringstream text("assay " + line);
  std::vector<std::string> words;
  for (std::string word; text >> word;) {
    words.push_back(word == "GOLDEN" ? golden_file() : word);
  }
  std::vector<const char*> arguments(words.size());
  std::ranges::transform(words, arguments.begin(), [](const std::string& word) { return word.c_str(); });
  return assay::cli_main(static_cast<int>(arguments.size()), arguments.data());
}

TEST(Release, SmallHelpers) {
  EXPECT_EQ(assay::name_of(assay::parse_precision("tf32")), "tf32");
  EXPECT_TRUE(assay::stores_halves(Precision::kBf16));
  EXPECT_EQ(assay::parse_layout("channels_last"), assay::Layout::kChannelsLast);
  EXPECT_EQ(assay::parse_device("cpu"), at::kCPU);
  EXPECT_EQ(assay::dtype_name(assay::parse_dtype("float32")), "float32");
  EXPECT_EQ(assay::format_shape(assay::unravel(5, Shape{2, 3})), "(1, 2)");
  EXPECT_EQ(assay::join(Shape{1, 2}, "+"), assay::concat(1, '+', 2));
  EXPECT_EQ(assay::random_bits(0, 0), 0xE220A8397B1DCDAFU);
  EXPECT_EQ(assay::element_type("float32").bytes, 4U);
  EXPECT_EQ(assay::kernels::ceil_div(7, 2) + assay::kernels::round_up(7, 4), 12);
  EXPECT_EQ(assay::kernels::Divisor(7).divide(30).remainder, 2);
  EXPECT_EQ(assay::kernels::sigmoid(0), 0.5F);
  EXPECT_EQ(assay::kernels::contiguous_strides({1, 2, 3, 4, 5})[1], 60);
  EXPECT_FALSE(assay::target_of(at::kCPU).is_gpu());
  EXPECT_TRUE(assay::Table({"name", ">time"}).empty());
  EXPECT_EQ(assay::message_of(assay::CudaError("lost")), "lost");
  static_assert(std::is_base_of_v<assay::Hdf5File, assay::Hdf5Reader>);
  static_assert(std::is_base_of_v<assay::InvalidArgument, assay::NewerFormat>);

  const assay::BuildInfo build = assay::build_info();
  EXPECT_EQ(std::string(build.kernels_hash).size(), 64U);
  EXPECT_EQ(assay::provenance(at::kCPU).at("commit"), build.commit);
  EXPECT_EQ(assay::provenance(at::kCPU).at("assay_version"), build.version);
}

TEST(Release, SpecsAndParameters) {
  const assay::Spec& spec = assay::find_spec("product");
  EXPECT_GE(assay::specs().size(), 6U);
  EXPECT_EQ(spec.complete("rows=2").to_string(), "rows=2 width=16");
  EXPECT_TRUE(spec.candidate("wrong").runs_on(at::kCPU));
  EXPECT_EQ(small_problem().tensor_bytes(), 4 * (6 * 16 + 5 * 16 + 6 * 5));
  EXPECT_THROW(std::ignore = spec.make_problem("rows=0"), assay::InvalidArgument);
  const assay::Params params("shape=2,3 kernel=4 bias=true");
  EXPECT_EQ(params.integers("shape"), Shape({2, 3}));
  EXPECT_EQ(params.triple("kernel")[2], 4);
  EXPECT_TRUE(params.flag("bias") && !params.has("stride"));
}

TEST(Release, TruthAndVerdict) {
  const Tensors inputs = normal_inputs();
  const std::vector<assay::Expected> expected = assay::compute_expected(small_problem(), inputs, Precision::kFp32);
  ASSERT_EQ(expected.size(), 1U);
  EXPECT_FALSE(expected[0].is_exact());
  EXPECT_TRUE(expected[0].truth.allclose(product({inputs[0].to(at::kDouble), inputs[1].to(at::kDouble)})[0], 1e-12));
  const assay::Rule rule{.precision = Precision::kFp32, .signed_normal = true};
  const Tensors outputs = product(inputs);
  EXPECT_EQ(assay::worst_grade(assay::judge(outputs, expected, rule)), Grade::kPass);

  outputs[0][2][3].add_(1);
  const assay::Verdict verdict = assay::judge(outputs[0], expected[0], rule);
  EXPECT_EQ(verdict.grade, Grade::kFail);
  EXPECT_EQ(verdict.output, "y");
  EXPECT_GT(verdict.ratio, assay::kMargin);
  EXPECT_NEAR(verdict.largest_error, 1, 1e-4);
  EXPECT_LT(verdict.largest_allowed, 1e-2);
  EXPECT_EQ(verdict.worst.value_or(assay::Element{}).index, Shape({2, 3}));
  EXPECT_FALSE(verdict.reason.empty() || verdict.location.empty() || verdict.describe().empty());
  EXPECT_EQ(assay::largest_ratio({verdict}), verdict.ratio);
  EXPECT_EQ(assay::gather_statistics(outputs[0], expected[0], rule).first_outlier, 13);
  const assay::Rule loose{.tolerance = assay::Tolerance{.atol = 2, .rtol = 0}};
  EXPECT_EQ(assay::judge(outputs[0], expected[0], loose).grade, Grade::kPass);
}

TEST(Release, TallyAndRules) {
  assay::ElementTally tally({2, 2});
  for (const double actual : {1.0, 1.0, 4.0, 1.0}) {
    tally.add_within_noise(actual, 1, 0x1p-20, false);
  }
  const assay::Statistics& statistics = tally.statistics();
  EXPECT_EQ(statistics.total.error_squares, 9);
  EXPECT_EQ(statistics.total.compared, 4);
  EXPECT_EQ(statistics.slices[0][1].outliers, 1);
  EXPECT_EQ(statistics.worst.index, Shape({1, 0}));
  EXPECT_EQ(assay::decide(statistics, {.name = "y", .shape = {2, 2}}, {}).grade, Grade::kFail);
  EXPECT_FALSE(assay::locate_errors(statistics, false).empty());

  assay::ElementTally exact({1});
  exact.add_exact(assay::Wide{5}, assay::Wide{3}, false);
  EXPECT_EQ(exact.statistics().largest_error, 2);
}

TEST(Release, Examine) {
  const Tensors inputs = normal_inputs();
  const assay::ExamineOptions options{.precision = Precision::kTf32, .workspace_bytes = 16, .signed_normal = true};
  EXPECT_TRUE(assay::matches_reference(product, right, inputs, options));
  EXPECT_FALSE(assay::matches_reference(product, wrong_at_one_place, inputs));
  EXPECT_EQ(assay::examine(product, right, {}).status, Status::kUnusable);
  const assay::Outcome outcome = assay::examine(product, changes_its_input, inputs);
  EXPECT_EQ(outcome.status, Status::kFailed);
  EXPECT_TRUE(std::ranges::any_of(outcome.guards, [](const assay::GuardResult& guard) {
    return guard.state == assay::GuardState::kFailed && !guard.name.empty() && !guard.detail.empty();
  }));
}

TEST(Release, Checks) {
  const assay::Outcome passed = assay::run_check(check_of("right"));
  EXPECT_EQ(passed.status, Status::kPassed) << passed.report;
  EXPECT_EQ(passed.path, "plain");
  EXPECT_LT(std::max(passed.ratio, passed.rms_ratio), assay::kMargin);
  EXPECT_EQ(passed.peak_gpu_bytes, 0);
  EXPECT_FALSE(passed.guards.empty());

  const assay::Check check = assay::decode_check(assay::encode(check_of("wrong")));
  EXPECT_EQ(check.problem_name() + " " + check.variant_name(), "product/small normal/fp32/cpu/wrong/live");
  EXPECT_NE(check.rerun_command().find("--seed 3"), std::string::npos);
  const assay::Outcome failed = assay::Runner({.in_process = true}).run(check);
  EXPECT_EQ(failed.status, Status::kFailed);
  EXPECT_GT(failed.ratio, assay::kMargin);
  EXPECT_NE(failed.report.find("[2, 3]"), std::string::npos) << failed.report;

  const assay::Selection selection{.families = {assay::kStockFamily}, .devices = {at::kCPU}};
  EXPECT_EQ(assay::plan_checks(assay::select_cases({"product/*"}), selection).size(), 4U);
  EXPECT_FALSE(assay::draw_checks(assay::find_spec("product"), selection, 0).empty());
}

TEST(Release, GuardsAndAssess) {
  const assay::Problem problem = small_problem();
  const Tensors inputs = normal_inputs();
  const auto expected_at = [&](Precision precision) { return assay::compute_expected(problem, inputs, precision); };
  const auto outcome_of = [&](const char* name) {
    const assay::Trial trial{
        .problem = problem, .candidate = assay::find_spec("product").candidate(name), .inputs = inputs};
    const assay::GuardedRun run = assay::run_guarded(trial, [](const Tensors&) { return true; });
    EXPECT_TRUE(assay::same_bits(run.outputs, assay::run_unguarded(trial).outputs));
    return assay::assess(run, expected_at(Precision::kFp32), {.precision = Precision::kFp32}, expected_at);
  };
  EXPECT_EQ(outcome_of("right").status, Status::kPassed);
  EXPECT_EQ(outcome_of("wrong").status, Status::kFailed);

  const assay::Buffer buffer({4}, at::kFloat, assay::placement_for({4}, assay::Layout::kContiguous), at::kCPU, true);
  buffer.fill_inside(assay::Fill::kNan);
  EXPECT_TRUE(assay::holds_fill(buffer.tensor(), assay::Fill::kNan).all().item<bool>());
}

TEST(Release, Goldens) {
  const assay::Golden golden = assay::read_golden(golden_file());
  EXPECT_EQ(golden.operator_name + " " + golden.family, "conv_transpose3d normal");
  EXPECT_EQ(golden.seed, 7U);
  EXPECT_EQ(golden.precisions, std::vector({Precision::kFp32, Precision::kTf32}));
  EXPECT_EQ(golden.provenance.at("commit"), "b84be7d1b973");
  ASSERT_EQ(golden.inputs.size(), 3U);
  const assay::Spec& spec = assay::find_spec(golden.operator_name);
  const Tensors inputs = assay::generate_inputs(spec.make_problem(golden.params), spec.family("normal"), 7, at::kCPU);
  for (size_t i = 0; i < inputs.size(); ++i) {
    EXPECT_TRUE(assay::same_bits(inputs[i], golden.inputs[i].values));
    EXPECT_EQ(assay::checksum(inputs[i]), golden.inputs[i].checksum);
  }
  EXPECT_EQ(assay::why_mismatched(golden, spec, golden.params), "");

  namespace conv = assay::operators::conv_transpose3d;
  const at::Tensor y = at::empty(golden.outputs[0].expected.shape);
  conv::run(conv::arguments_of(golden.params, inputs), conv::options_of(golden.params), y, {});
  const auto verdicts = assay::judge({y}, golden.expected_at(Precision::kFp32), golden.rule_at(Precision::kFp32));
  EXPECT_EQ(assay::worst_grade(verdicts), Grade::kPass) << assay::describe(verdicts);
  const assay::GoldenFile file(golden_file());
  EXPECT_TRUE(assay::matches_golden(file, "y", y.data_ptr<float>(), 180));
  EXPECT_FALSE(assay::matches_golden(file, "y", y.neg_().data_ptr<float>(), 180));

  const assay::Spec& own = assay::find_spec("product");
  const std::filesystem::path path = assay::golden_path("made", "product", "small");
  assay::write_golden(assay::make_golden(own, {.case_name = "small", .params = "rows=6 width=16"}, at::kCPU), path);
  EXPECT_EQ(assay::why_stale(assay::read_golden(path), own, "rows=6 width=16", at::kCPU), "");
  EXPECT_THROW(assay::read_golden("absent.h5"), assay::InvalidArgument);
}

TEST(Release, Timing) {
  int calls = 0;
  const assay::Tf32Scope scope(Precision::kFp32);
  EXPECT_GE(assay::Timer(at::kCPU).seconds([&] { ++calls; }), 0);
  const assay::Sampling sampling{.warm_up_rounds = 1, .least_rounds = 3, .most_rounds = 3, .least_seconds = 0};
  EXPECT_EQ(assay::time_interleaved({assay::Contestant{.work = [&] { ++calls; }}}, sampling, at::kCPU)[0].size(), 3U);
  EXPECT_EQ(calls, 5);
  EXPECT_EQ(assay::median({1, 5, 2}) + assay::quantile({0, 4}, 0.25), 3);
  EXPECT_EQ(assay::estimate_speedup({6, 6, 6}, {2, 2, 2}).value, 3);

  const assay::Spec& spec = assay::find_spec("product");
  EXPECT_EQ(assay::join(assay::implementations_of(spec, at::kCPU), " "), "right eager again");
  const std::vector<assay::Timing> contest =
      assay::run_contest(spec, spec.cases[0], Precision::kFp32, at::kCPU, sampling);
  ASSERT_EQ(contest.size(), 3U);
  EXPECT_EQ(contest[0].path + contest[0].error, "plain");
  EXPECT_EQ(contest[0].workspace_bytes, 64);
  EXPECT_EQ(contest[0].seconds.size(), 3U);
  EXPECT_EQ(assay::worst_grade(contest[0].verdicts), Grade::kPass);
  EXPECT_TRUE(contest[1].is_baseline && contest[1].implementation == assay::kEager);
}

TEST(Release, KernelsOnPointers) {
  namespace k = assay::kernels;
  const std::array<float, 4> x{1, 7, -3, -2};
  std::array<float, 2> y{};
  std::array<int64_t, 2> indices{};
  const k::max_pool3d::Problem pool{.width = {.size = 4, .kernel = 2, .stride = 2}, .return_indices = true};
  k::max_pool3d::run(k::max_pool3d::make_plan(pool, k::Target::cpu()), x.data(), y.data(), indices.data(), nullptr);
  EXPECT_TRUE(y[0] == 7 && y[1] == -2 && indices[0] == 1 && indices[1] == 3);

  const k::lstm::Problem lstm{.batch = 2, .steps = 3, .features = 4, .hidden = 8, .bidirectional = true};
  EXPECT_EQ(lstm.width(), 16);
  EXPECT_EQ(k::lstm::make_plan(lstm, k::Target::h100(), k::lstm::Path::kStepwise).path, k::lstm::Path::kStepwise);
  const k::triangle_attention::Problem attention{
      .size = 4, .channels = 8, .heads = 2, .masking = k::triangle_attention::Masking::kRowKey};
  EXPECT_EQ(name_of(k::triangle_attention::make_plan(attention, k::Target::cpu()).path), "direct");
  const k::deconv_norm_pool_gelu::Problem fused{
      .convolution = {.width = {.size = 4, .kernel = 2, .stride = 2}, .accuracy = k::Accuracy::kTf32},
      .pool = {1, 1, 2}};
  EXPECT_EQ(k::deconv_norm_pool_gelu::output_shape(fused)[4], 4);
}

TEST(Release, BindingsAndReferences) {
  namespace op = assay::operators;
  const at::Tensor x = at::arange(8, at::kFloat).view({1, 1, 2, 2, 2});
  const op::max_pool3d::Options options =
      op::max_pool3d::options_of(assay::find_spec("max_pool3d").complete("shape=1,1,2,2,2 kernel=2"));
  const at::Tensor y = at::empty(op::max_pool3d::output_shape(x.sizes(), options));
  op::max_pool3d::run(x, options, y);
  EXPECT_EQ(y.item<float>(), 7);
  const assay::reference::MaxPool3d reference({{2, 2, 2}, {2, 2, 2}, {0, 0, 0}, {1, 1, 1}, false, false});
  EXPECT_TRUE(reference.forward(x)[0].equal(y));

  // Each of the others fills its outputs from a spec's inputs, as a further candidate does.
  const auto matches = [](const char* name, const char* given, const auto& run) {
    const assay::Spec& spec = assay::find_spec(name);
    const assay::Params params = spec.complete(given);
    const assay::Problem problem = spec.make_problem(params);
    const auto launch = [&](assay::Call& call) { run(params, call); };
    const Tensors inputs = assay::generate_inputs(problem, spec.family("normal"), 0, at::kCPU);
    return assay::matches_reference(problem.reference, launch, inputs, {.workspace_bytes = 1 << 16});
  };
  EXPECT_TRUE(matches("lstm", "shape=2,3,4 hidden=5", [](const assay::Params& params, assay::Call& call) {
    op::lstm::run(op::lstm::arguments_of(params, call.inputs), op::lstm::options_of(params), call.outputs,
                  call.workspace);
  }));
  EXPECT_TRUE(matches("triangle_attention", "shape=1,3,8 heads=2", [](const assay::Params& params, assay::Call& call) {
    namespace attention = op::triangle_attention;
    attention::run(attention::arguments_of(call.inputs), attention::options_of(params), call.outputs[0],
                   call.workspace);
  }));
  EXPECT_TRUE(matches("deconv_norm_pool_gelu", "shape=1,2,2,2,8 out_channels=2 kernel=3",
                      [](const assay::Params& params, assay::Call& call) {
                        namespace fused = op::deconv_norm_pool_gelu;
                        fused::run(fused::arguments_of(params, call.inputs), fused::options_of(params), call.outputs[0],
                                   call.workspace);
                      }));
}

TEST(Release, CommandLine) {
  const std::string check = "check --device cpu --in-process ";
  const std::vector<std::pair<std::string, int>> commands{
      {"--version", 0},
      {"list product --size small --names", 0},
      {"list nothing", 2},
      {check + "product/odd width=9 --family normal,stock --precision fp32 --seed 2 --layout strided -v", 0},
      {check + "product --fuzz 1 --no-guards --timeout 60", 0},
      {check + "product/odd --family stock --bare --atol 1e-3 --rtol 1e-3", 0},
      {check + "product/small --family normal --precision fp32 --candidate wrong --save saved", 1},
      {check + "--replay GOLDEN --max-bytes 1MB", 0},
      {"golden write product --device cpu --golden-dir goldens --force", 0},
      {"golden verify product --device cpu --golden-dir goldens --files-only", 0},
      {check + "product --golden --golden-dir goldens", 0},
      {"golden show GOLDEN", 0},
      {"golden export product/small -o export.h5 --family stock --seed 1 --device cpu", 0},
      {"compare export.h5:/outputs/y/truth export.h5 --precision tf32", 0},
      {"compare goldens/product/small.h5:/outputs/y/truth export.h5:/outputs/y/truth --atol 1e-3 --rtol 0", 1},
      {"bench product --device cpu --precision fp32 --benchmark_min_time=3x --benchmark_filter=right", 0},
  };
  for (const auto& [line, code] : commands) {
    EXPECT_EQ(command(line), code) << line;
  }
  EXPECT_FALSE(std::filesystem::is_empty("saved"));
}

}  // namespace
