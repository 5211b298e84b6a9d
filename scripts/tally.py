"""Counting what passed and what failed."""

import dataclasses


@dataclasses.dataclass
class Tally:
    passed: int = 0
    failures: list[str] = dataclasses.field(default_factory=list)

    def check(self, name: str, ok: bool) -> None:
        print(f"{'ok  ' if ok else 'FAIL'} {name}", flush=True)
        if ok:
            self.passed += 1
        else:
            self.failures.append(name)

    def suite(self, name: str, passed: int, failed: int, status: int) -> None:
        """A program that fails without reporting a failed case, as in a crash, is one failure."""
        failed = max(failed, int(status != 0))
        print(f"{'FAIL' if failed else 'ok  '} {name}: {passed} of {passed + failed}", flush=True)
        self.passed += passed
        self.failures += [name] * failed
