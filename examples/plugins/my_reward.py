"""A reward that prefers successes with few failed commands. In an RPR stage: `reward: my_reward:tidy`."""


def tidy(verdict, family, *, trajectory):
    if not verdict.success:
        return verdict.passed / (verdict.passed + family.divisor)  # always below 1
    return 1 + 1 / (1 + trajectory.failed_turns)  # always above 1
