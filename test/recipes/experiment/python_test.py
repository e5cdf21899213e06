"""Tests of the Python package. test/slow/recipes/experiment/python.test.js runs them against both gyms."""

import os
import unittest
from collections.abc import Iterator
from pathlib import Path

from trl.chat_template_utils import qwen3_chat_template

from tritium_experiment.answers import is_right
from tritium_experiment.chat import Chat, load_tokenizer
from tritium_experiment.gym.client import Session
from tritium_experiment.policy import Policy
from tritium_experiment.prepare import own_format, supplied_format
from tritium_experiment.rollouts import Limits, Rollout, roll_out
from tritium_experiment.tasks import Task, generate_tasks

TINY = str(Path(__file__).with_name("fixtures") / "tiny-agent")
GYMS = os.environ["GYMS"].split()
STOP = "<|im_end|>"
TASK: Task = {"id": "t", "kind": "sum", "question": "?", "stock": {"A100": 30, "C200": 12}, "answer": 42}


def call(tool: str, arguments: str) -> str:
    return f'<tool_call>{{"name": "{tool}", "arguments": {arguments}}}</tool_call>'


class Tasks(unittest.TestCase):
    def test_splits_share_no_depot_whatever_their_seeds(self) -> None:
        train, dev, test = (
            {
                depot
                for seed in (1, 2)
                for task in generate_tasks(split, 2000, seed)
                for depot in task["stock"]
            }
            for split in ("train", "dev", "test")
        )
        self.assertEqual(len(train | dev | test), len(train) + len(dev) + len(test))

    def test_a_seed_gives_its_own_tasks_again(self) -> None:
        self.assertEqual(generate_tasks("dev", 8, 1), generate_tasks("dev", 8, 1))
        self.assertNotEqual(generate_tasks("dev", 8, 1), generate_tasks("dev", 8, 2))

    def test_answers_follow_from_the_questions(self) -> None:
        for task in generate_tasks("train", 40, 1):
            first, *rest = (task["stock"][name] for name in sorted(task["stock"], key=task["question"].index))
            self.assertEqual(
                task["answer"], first - sum(rest) if "more" in task["question"] else first + sum(rest)
            )


class Answers(unittest.TestCase):
    def test_the_final_number_is_read_in_either_notation(self) -> None:
        for reply, expected, right in [
            ("3 + 4 = 7.", "7", True),
            ("7, or perhaps 8", "7", False),
            ("#### 72\nThat took 2 steps", "72", True),
            ("#### 2. Add them\n3 + 4 = 7", "7", True),
            (r"\boxed{\$-5} in 2 steps", "-5", True),
            (r"\boxed{2{,}125} after 3 steps", "2125", True),
            ("Es sind 2.125 Dollar", "2125", True),
            ("Es sind 1.250,50", "1250.5", True),
            ("It costs $18.00", "18", True),
            ("Es sind 70 000 Dollar", "70000", True),
            ("#### 1 250", "1250", True),
            (r"\boxed{\frac{1}{2}}", "1", False),
            (r"\boxed{3 \times 6 = 18}", "18", True),
            ("**#### 18** Dollar, after 3 days", "18", True),
            ("#### 18 Dollar\nThat took 2 steps", "18", True),
            ("2,5", "25", False),
            ("0.125", "125", False),
            ("It is \u22123", "-3", True),
            ("5-3", "-3", False),
            ("48 crates in K417", "48", True),
            ("K417", "417", False),
            ("", "0", False),
        ]:
            with self.subTest(reply):
                self.assertEqual(is_right(reply, expected), right)


class Scripted(Policy):
    """Says the given turns, one after another."""

    def __init__(self, chat: Chat, turns: list[str]) -> None:
        super().__init__(None, chat, 1.0)
        self.turns: Iterator[str] = iter(turns)

    def continue_all(self, contexts: list[list[int]], limits: list[int]) -> list[list[int]]:
        return [self.chat.encode(next(self.turns) + STOP)[: limits[0]]]


class Episodes(unittest.TestCase):
    BOTH = call("lookup", '{"depot": "A100"}') + call("lookup", '{"depot": "C200"}')

    def setUp(self) -> None:
        self.chat = Chat(load_tokenizer(TINY), supplied_format(STOP), {})

    def play(self, *turns: str, tokens: int = 999) -> Rollout:
        nemo, plain = (
            roll_out(Scripted(self.chat, list(turns)), gym, [TASK], Limits(tokens, 3))[0] for gym in GYMS
        )
        self.assertEqual(nemo, plain)
        return nemo

    def test_rewards(self) -> None:
        for turns, reward in [
            ([self.BOTH, call("calculate", '{"expression": "30 + 12"}'), "42"], 1.0),
            ([self.BOTH, "41"], 0.5),
            ([call("lookup", '{"depot": "A100"}'), "42"], 0.3125),
            ([call("lookup", '{"depot": "Z999"}'), "42"], 0.125),
            (["42"], 0.0),
            ([self.BOTH] * 3 + ["42" + self.BOTH], 0.5),
        ]:
            with self.subTest(turns):
                self.assertEqual(self.play(*turns).reward, reward)

    def test_malformed_calls_earn_nothing_and_break_nothing(self) -> None:
        for turn in [
            call("verify", "{}"),
            call("lookup", "[1]"),
            call("lookup", '{"depot": NaN}'),
            call("lookup", '{"depot": ["A100"]}'),
            call("calculate", '{"expression": "9 ** 9 \\ud800"}'),
            "<tool_call>{broken</tool_call>",
            "<tool_call>7</tool_call>",
            '<tool_call>{"name": ["lookup"]}</tool_call>',
        ]:
            with self.subTest(turn):
                self.assertEqual(self.play(turn, "42").reward, 0.0)

    def test_only_sampled_tokens_are_trained_on(self) -> None:
        turn = call("calculate", '{"expression": "6 * 7"}')
        rollout = self.play(turn, "42")
        pairs = list(zip(rollout.completion_ids, rollout.sampled, strict=True))
        given, sampled = (
            self.chat.decode([token for token, flag in pairs if flag == side]) for side in (0, 1)
        )
        self.assertEqual(sampled, f"{turn}{STOP}42{STOP}")
        self.assertEqual(given, f"\n<|im_start|>user\nResult: 42{STOP}\n<|im_start|>assistant\n")

    def test_an_answer_that_is_cut_off_is_not_an_answer(self) -> None:
        whole = len(self.play(self.BOTH, "42").completion_ids)
        self.assertTrue(self.play(self.BOTH, "42", tokens=whole).solved)
        self.assertFalse(self.play(self.BOTH, "42", tokens=whole - 1).solved)

    def test_a_lost_session_is_an_error_and_no_reward(self) -> None:
        for gym in GYMS:
            session = Session(gym, TASK)
            session.verify("", finished=True)
            with self.assertRaisesRegex(RuntimeError, "status 409"):
                session.call("lookup", {"depot": "A100"})

    def test_a_tokenizer_with_tool_calls_keeps_its_own_template(self) -> None:
        tokenizer = load_tokenizer(TINY)
        self.assertIsNone(own_format(tokenizer, []))
        tokenizer.chat_template = qwen3_chat_template
        form = own_format(tokenizer, [])
        assert form is not None
        self.chat = Chat(tokenizer, form, {"enable_thinking": True})
        rollout = self.play(f"<think>\nBoth.\n</think>\n\n{self.BOTH}", "<think>\nNot 7.\n</think>\n\n42")
        self.assertEqual(rollout.reward, 1.0)
        self.assertIn(
            f"{STOP}\n<|im_start|>user\n<tool_response>\n30\n</tool_response>\n<tool_response>\n12\n",
            self.chat.decode(rollout.completion_ids),
        )


if __name__ == "__main__":
    unittest.main()
