import re
from collections.abc import Sequence

from rollout_plugin import Environment, Message, Opening, Outcome, Task, Turn


class GuessMyNumber(Environment):
    def reset(self, task: Task, seed: int) -> Opening:
        self.secret = seed % 100 + 1
        self.guesses = 0
        return Opening([Message("user", "Guess my number, from 1 to 100.")])

    def step(self, reply: Message, stop_reason: str) -> Turn:
        self.guesses += 1
        digits = re.search("[0-9]+", reply.content)
        if digits is None:
            return Turn([Message("user", "Reply with a number.")])
        guess = float(digits[0])  # `int` would refuse thousands of digits
        if guess == self.secret:
            return Turn(reward=1.0, done=True)
        return Turn([Message("user", "Higher." if guess < self.secret else "Lower.")])

    def finish(self, stop_reason: str) -> Outcome:
        return Outcome(metrics={"guesses": self.guesses})

    def demonstrate(self, task: Task, transcript: Sequence[Message], seed: int) -> str:
        """Optional: an expert's next reply, for `engine sft`. It halves the range at each hint."""
        low = 1
        high = 100
        for message in transcript:
            if message.content == "Higher.":
                low = (low + high) // 2 + 1
            elif message.content == "Lower.":
                high = (low + high) // 2 - 1
        return str((low + high) // 2)
