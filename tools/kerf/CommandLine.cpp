#include "tools/kerf/CommandLine.h"

#include "support/Suggestions.h"
#include "tools/kerf/Commands.h"

#include <CLI/CLI.hpp>
#include <csignal>

namespace kerf {
namespace {

enum ExitStatus : uint8_t { Done, Failed, BadUsage };

/// An option that may be repeated, and whose values are `NAME=VALUE`.
void addPairs(
    CLI::App *command, const std::string &flag, const std::string &form,
    const std::string &help,
    std::function<void(const std::string &, const std::string &)> take) {
  auto takeAll = [=](const std::vector<std::string> &pairs) {
    std::set<StringRef> names;
    for (StringRef pair : pairs) {
      auto [name, value] = pair.split('=');
      if (name.empty() || value.empty())
        throw CLI::ValidationError(
            flag, formatText("got '{}', but wanted {}", pair, form));
      if (!names.insert(name).second)
        throw CLI::ValidationError(flag,
                                   formatText("'{}' is given twice", name));
      take(name.str(), value.str());
    }
  };
  command->add_option_function<std::vector<std::string>>(flag, takeAll, help)
      ->type_name(form)
      ->allow_extra_args(false);
}

CLI::Validator oneOf(ArrayRef<StringRef> names) {
  return CLI::IsMember(std::vector<std::string>(names.begin(), names.end()));
}

void addCompileOptions(CLI::App *command, CompileOptions &options) {
  command->add_option("--target", options.target, "The kind of device")
      ->check(oneOf({"cpu", "cuda"}));
  command->add_option("--arch", options.arch,
                      "native (default), x86-64-v3, x86-64-v4, aarch64 or an "
                      "LLVM CPU name; a list of them, to choose from as the "
                      "library is opened; or portable, for all x86-64 levels. "
                      "For CUDA: native, all, or a list such as sm_80,sm_90a");
  command
      ->add_option("--precision", options.precision,
                   "The arithmetic of contractions")
      ->check(oneOf({"f32", "tf32", "bf16", "f16", "int8"}));
  command
      ->add_option("--weights", options.weights,
                   "Quantise the weights of matmuls and convs")
      ->check(oneOf({"int8", "int4"}));
  command
      ->add_option("--samples", options.samples,
                   "Real inputs, to calibrate on and to measure the error on: "
                   "an .npz file for each run, with an array for each input")
      ->type_name("DIR");
  command->add_option("--max-error", options.maxError,
                      "Let the tuner lower precision while each output's "
                      "relative L2 error stays under this, such as 0.01");
  addPairs(command, "--state", "OUTPUT=INPUT",
           "That output is that input of a session's next step; a * matches "
           "alike on both sides",
           [&](auto output, auto input) {
             options.state.emplace_back(output, input);
           });
  addPairs(command, "--dim", "NAME=N|NAME=MIN:TYPICAL[,TYPICAL...]:MAX",
           "Fix or bound a symbolic dimension",
           [&](const std::string &name, const std::string &size) {
             if (Error error = options.setDimension(name, size))
               throw CLI::ValidationError("--dim",
                                          llvm::toString(std::move(error)));
           });
  addPairs(command, "--const", "INPUT=FILE.npy",
           "Turn an input into a constant",
           [&](auto name, auto path) { options.constants[name] = path; });
  addPairs(command, "--input-layout", "NAME=nhwc",
           "Take an image input channels-last", [&](auto name, auto layout) {
             options.inputLayouts[name] = layout;
           });
  command
      ->add_option("--from", options.from,
                   "Start at this value, which becomes an input")
      ->allow_extra_args(false);
  command
      ->add_option("--to", options.to,
                   "End at this value, which becomes an output")
      ->allow_extra_args(false);
  command
      ->add_option("--threads", options.threads,
                   "Threads to tune for or run with (default: all)")
      ->check(CLI::Range(1, KERF_MAX_THREADS));
  CLI::Option *database = command->add_option(
      "--db", options.database,
      "The tuning database (default: $KERF_DB, else in the cache folder)");
  command
      ->add_flag_callback(
          "--no-db", [&] { options.database.clear(); }, "Use default schedules")
      ->excludes(database);
  command->add_option(
      "--device", options.device,
      "Compile for this device of the database, not for this machine");
  command
      ->add_option("--disable-pass", options.disabledPasses,
                   "Leave out an optimisation")
      ->allow_extra_args(false)
      ->check(oneOf(optionalPasses()));
}

void addTime(CLI::App *command, Invocation &invocation, double seconds,
             const std::string &help) {
  command->preparse_callback(
      [&invocation, seconds](size_t) { invocation.seconds = seconds; });
  auto take = [&](const std::string &text) {
    StringRef number = text;
    double unit = 1;
    if (number.consume_back("ms"))
      unit = 1e-3;
    else if (number.consume_back("m"))
      unit = 60;
    else if (number.consume_back("h"))
      unit = 3600;
    else
      number.consume_back("s");
    if (number.getAsDouble(invocation.seconds) || !(invocation.seconds > 0))
      throw CLI::ValidationError(
          "--time",
          formatText("got '{}', but wanted a time such as 60s or 5m", text));
    invocation.seconds *= unit;
  };
  command->add_option_function<std::string>(
      "--time", take, formatText("{0} (default: {1:.0f}s)", help, seconds));
}

using Command = Error (*)(const Invocation &);

void addDatabaseCommands(CLI::App &app, Invocation &invocation,
                         Command &chosen) {
  CLI::App *group =
      app.add_subcommand("db", "Look into, share and tidy the tuning database");
  group->require_subcommand(1)->footer("Example: kerf db list");
  // Before the action or after it.
  auto addCommon = [&](CLI::App *command) {
    command->add_option(
        "--db", invocation.compile.database,
        "The tuning database (default: $KERF_DB, else in the cache folder)");
    command->add_flag("--json", invocation.json, "Print JSON");
  };
  addCommon(group);
  auto add = [&](const char *name, Command function, const char *help,
                 const char *example) {
    CLI::App *command = group->add_subcommand(name, help);
    command->footer(formatText("Example: kerf db {} {}", name, example));
    command->callback([&chosen, function] { chosen = function; });
    addCommon(command);
    return command;
  };
  CLI::App *list = add("list", listRecordsCommand,
                       "List the records and the runs", "--device EPYC");
  CLI::App *show = add("show", showRecordsCommand,
                       "Show records with their trials", "'conv 3x3'");
  CLI::App *write = add("export", exportRecordsCommand,
                        "Write the records as sorted text", "-o tuning.jsonl");
  CLI::App *prune = add(
      "prune", pruneRecordsCommand,
      "Remove the records of older versions of Kerf, or else of --device", "");
  add("import", importRecordsCommand, "Add the records of exported text",
      "tuning.jsonl")
      ->add_option("FILES", invocation.files, "The files to read, or -")
      ->required();
  add("merge", mergeRecordsCommand, "Add the records of other databases",
      "theirs.db")
      ->add_option("FILES", invocation.files, "The databases to read")
      ->required();
  show->add_option("RECORD", invocation.file,
                   "The start of an id, or a part of a label (default: all)");
  write->add_option("FILE,-o,--output", invocation.output,
                    "The file (default: standard output)");
  for (CLI::App *command : {list, show, write, prune})
    command->add_option("--device", invocation.compile.device,
                        "Only this device's records");
}

/// CLI11 would report what a mistyped word leads to, such as a missing option.
std::string findMistyping(const CLI::App *command,
                          ArrayRef<std::string> words) {
  for (StringRef word : words) {
    std::vector<std::string> known;
    for (const CLI::App *each : command->get_subcommands(nullptr))
      known.push_back(each->get_name());
    if (llvm::is_contained(known, word)) {
      command = command->get_subcommand(word.str());
      continue;
    }
    bool isFlag = word.starts_with("--") && word != "--";
    if (isFlag) {
      word = word.split('=').first;
      known.clear();
      for (const CLI::Option *option : command->get_options())
        for (const std::string &name : option->get_lnames())
          known.push_back("--" + name);
    }
    bool isCommand = !known.empty() && !word.starts_with("-") &&
                     llvm::is_contained(command->remaining(), word);
    if ((isFlag || isCommand) && !llvm::is_contained(known, word))
      return formatText("`{}` has no {} '{}'{}", command->get_name(),
                        isFlag ? "option" : "command", word,
                        suggestion(word, known));
  }
  return "";
}

/// LLVM treats a stream's error as fatal, unless it has been cleared.
Error flushResults() {
  llvm::outs().flush();
  std::error_code code = llvm::outs().error();
  llvm::outs().clear_error();
  if (code)
    return makeError("standard output: cannot write: {}", code.message());
  return Error::success();
}

ExitStatus run(const std::vector<std::string> &arguments,
               const std::string &programs) {
  Invocation invocation;
  Command chosen = nullptr;
  CLI::App app("Kerf compiles ONNX and .pt2 models into self-contained native "
               "libraries.",
               "kerf");
  app.set_version_flag("--version", "kerf " KERF_VERSION);
  app.require_subcommand(1)->footer(
      "Example: kerf compile model.onnx -o model.so");

  auto add = [&](const char *name, const char *file, Command function,
                 const char *help, const char *example) {
    CLI::App *command = app.add_subcommand(name, help);
    command
        ->add_option(file, invocation.file,
                     "The file to read, or one operator, as 'op:MatMul(a: "
                     "[64,32], b: [32,8])'")
        ->required();
    command->footer(formatText("Example: kerf {} {}", name, example));
    command->callback([&chosen, function] { chosen = function; });
    addCompileOptions(command, invocation.compile);
    return command;
  };
  CLI::App *compile = add("compile", "MODEL", compileCommand,
                          "Write a library and its C header",
                          "model.onnx -o model.so --dim batch=1");
  CLI::App *tune = add("tune", "MODEL", tuneCommand,
                       "Time choices on the device, and store the best",
                       "model.onnx --time 60s");
  CLI::App *execute =
      add("run", "MODEL_OR_LIB", runCommand, "Run once on tensor files",
          "model.so --input x=x.npy --output-dir out");
  CLI::App *bench = add("bench", "MODEL_OR_LIB", benchCommand,
                        "Time whole runs", "model.so --threads 2");
  CLI::App *profile = add("profile", "MODEL_OR_LIB", profileCommand,
                          "Time each kernel", "model.onnx --html profile.html");
  CLI::App *verify = add("verify", "MODEL", verifyCommand,
                         "Check compiled code against the evaluator",
                         "model.onnx --input x=x.npy");
  CLI::App *inspect =
      add("inspect", "MODEL_OR_LIB", inspectCommand,
          "Show inputs, outputs, kernels and memory", "model.so --json");

  compile
      ->add_option("-o,--output", invocation.output,
                   "The library, which is static if it ends in .a; with "
                   "--emit, a file or -")
      ->required();
  compile
      ->add_option("--emit", invocation.emit,
                   "Write a stage as text in place of a library")
      ->check(oneOf(textStages()));
  compile->add_option(
      "--name", invocation.compile.name,
      "For the library's kerf_open_NAME (default: the model file's)");
  addDatabaseCommands(app, invocation, chosen);
  addTime(tune, invocation, 60, "How long to tune");
  invocation.tuning.runner = quoteForShell(programs + "/kerf-runner");
  tune->add_option("--runner", invocation.tuning.runner,
                   "A shell command that starts kerf-runner, such as 'ssh "
                   "board kerf-runner'");
  tune->add_option("--trials", invocation.tuning.maxTrials,
                   "Make this many trials of each kernel, if the time allows")
      ->check(CLI::PositiveNumber);
  tune->add_flag("--random-search", invocation.tuning.isRandom,
                 "Draw schedules blindly, to compare the search with");
  profile->add_option(
      "--html", invocation.html,
      "Write a page with the graph, the times, the memory and the tuning");
  profile->add_option("--trace", invocation.trace,
                      "Write a trace for Perfetto");
  for (CLI::App *command : {execute, verify})
    command->add_option("--output-dir", invocation.output,
                        "Where to write each output as NAME.npy");
  for (CLI::App *command : {compile, verify})
    command->add_option(
        "--random-schedules", invocation.compile.scheduleSeed,
        "For testing: draw schedules and chains at random, with this seed");
  verify->add_flag(
      "--each-kernel", invocation.eachKernel,
      "Compare every kernel's result too, even if the outputs match");
  execute
      ->add_option("--top", invocation.top,
                   "Print the largest elements of each output row")
      ->check(CLI::PositiveNumber);
  verify
      ->add_option("--tolerance", invocation.tolerance,
                   "The error allowed, as a share of the largest element "
                   "(default: 1e-4 for f32, more for narrower floats)")
      ->check(CLI::NonNegativeNumber);
  for (CLI::App *command : {execute, bench, profile, verify})
    addPairs(command, "--input", "NAME=FILE", "An input, as .npy or .pb",
             [&](auto name, auto path) { invocation.inputs[name] = path; });
  for (CLI::App *command : {bench, profile})
    addTime(command, invocation, 2, "How long to measure");
  for (CLI::App *command : {bench, profile, inspect})
    command->add_flag("--json", invocation.json, "Print JSON");

  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::ParseError &error) {
    std::string mistake =
        error.get_exit_code() == 0 ? "" : findMistyping(&app, arguments);
    if (mistake.empty())
      return app.exit(error) == 0 ? Done : BadUsage;
    llvm::errs() << "kerf: error: " << mistake << '\n';
    return BadUsage;
  }
  Error error = chosen(invocation);
  if (Error all = llvm::joinErrors(std::move(error), flushResults())) {
    llvm::errs() << "kerf: error: " << llvm::toString(std::move(all)) << '\n';
    return Failed;
  }
  return Done;
}

} // namespace

int runCommandLine(const std::vector<std::string> &arguments,
                   const std::string &programs) {
  // A limit on file sizes is an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return run(arguments, programs);
  } catch (const std::bad_alloc &) {
    llvm::errs() << "kerf: error: out of memory; a tensor is too large for "
                    "this machine\n";
    return Failed;
  } catch (const std::exception &error) {
    llvm::errs() << "kerf: error: " << error.what() << '\n';
    return Failed;
  }
}

} // namespace kerf
