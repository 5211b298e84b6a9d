#include "base/process.h"

#include <fcntl.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <csignal>
#include <string>
#include <utility>

#include "base/files.h"
#include "test/support.h"

namespace warmset {
namespace {

// Runs the child to completion, and returns its standard output.
std::string OutputOf(SpawnOptions options) {
  const test::TempDir directory;
  const Fd out(open((directory / "out").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  options.descriptors[STDOUT_FILENO] = out.get();
  test::Ok(Reap(test::Ok(Spawn(std::move(options)))));
  return test::Ok(ReadFile(directory / "out"));
}

TEST_CASE("A child gets its arguments, its extra environment and its descriptors") {
  CHECK(OutputOf({.program = "sh",
                  .arguments = {"sh", "-c", "echo $0 $WARMSET_EXTRA", "one"},
                  .extra_environment = {"WARMSET_EXTRA=two"}}) == "one two\n");
}

TEST_CASE("Only a foreground child has our process group and our signal mask") {
  const bool foreground = GENERATE(false, true);
  sigset_t blocked;
  sigset_t before;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const std::string status = OutputOf(
      {.program = "cat", .arguments = {"cat", "/proc/self/status"}, .foreground = foreground});
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  CHECK((status.find("SigBlk:\t0000000000000000") == std::string::npos) == foreground);

  const pid_t child =
      test::Ok(Spawn({.program = "true", .arguments = {"true"}, .foreground = foreground}));
  CHECK(getpgid(child) == (foreground ? getpgrp() : child));
  test::Ok(Reap(child));
}

TEST_CASE("A program that is not on PATH is NotFound") {
  CHECK(Spawn("warmset-missing", {"warmset-missing"}).status().code() == Code::kNotFound);
}

TEST_CASE("WaitForExit returns a child's exit code or signal") {
  const auto run = [](const char* script) { return test::Ok(Spawn("sh", {"sh", "-c", script})); };
  CHECK(test::Ok(WaitForExit(run("exit 3"))).code == 3);
  CHECK(test::Ok(WaitForExit(run("kill -9 $$"))).signal == SIGKILL);
  CHECK(Reap(run("exit 3")) == absl::UnknownError("exit code 3"));
}

}  // namespace
}  // namespace warmset
