"""A worker is killed in the middle of a refund, and the run ends with one payment."""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph

from langgraph_aerospike import AerospikeSaver, GuardedGraph, guard, idempotency_key

sys.path.insert(0, str(Path(__file__).parents[1]))
from demo_support import Demo, check, new_thread, start


class Refund(TypedDict, total=False):
    amount: int
    receipt: str
    reply: str


def build(
    saver: AerospikeSaver, bank: Path, *, takes_keys: bool, dies: bool = False
) -> GuardedGraph:
    def pay(refund: Refund) -> Refund:
        payment = f"{refund['amount']} euros {idempotency_key() if takes_keys else ''}".strip()
        if not (takes_keys and payment in payments_in(bank)):
            with bank.open("a") as ledger:
                print(payment, file=ledger)
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"receipt": payment}

    def thank(refund: Refund) -> Refund:
        return {"reply": f"We have refunded {refund['amount']} euros."}

    builder = StateGraph(Refund).add_sequence([pay, thank]).add_edge(START, "pay")
    return guard(
        builder.compile(checkpointer=saver),
        name=f"refunds to {bank.parent.name}-{bank.name}",
        repeatable=["thank", "pay"] if takes_keys else ["thank"],
    )


def payments_in(bank: Path) -> list[str]:
    return bank.read_text().splitlines() if bank.exists() else []


def worker(url: str, prefix: str, bank: Path, takes_keys: bool, thread: dict) -> None:
    with AerospikeSaver.from_conn_string(url, prefix=prefix) as saver:
        build(saver, bank, takes_keys=takes_keys, dies=True).invoke({"amount": 40}, thread)


def main(demo: Demo, folder: Path) -> None:
    saver, threads = demo.saver, {"plain": new_thread("refund"), "keyed": new_thread("refund")}
    plain_id, keyed_id = (thread["configurable"]["thread_id"] for thread in threads.values())

    demo.phase("Two workers each pay a refund, and are killed")
    for bank, thread in threads.items():
        arguments = (demo.url, demo.prefix, folder / bank, bank == "keyed", thread)
        process = multiprocessing.get_context("spawn").Process(target=worker, args=arguments)
        process.start()
        process.join()
        check(len(payments_in(folder / bank)) == 1, f"the {bank} bank has made one payment")
    print("Waiting until their locks have run out.")
    while saver.get_thread(keyed_id).status == "running":
        time.sleep(0.5)
    check(saver.get_thread(plain_id).status == "cut_off", "their threads are cut off")

    demo.phase("Recovery does not guess")
    graph = build(saver, folder / "plain", takes_keys=False)
    (doubt,) = graph.recover().doubts[plain_id]
    print(f"In doubt since {doubt.since:%H:%M:%S}: {doubt.name}({doubt.arguments})")

    demo.phase("A person looks at the bank's ledger, and settles it")
    (receipt,) = payments_in(folder / "plain")
    info = graph.settle(plain_id, happened=True, result={"receipt": receipt})
    print(f"Agent: {graph.get_state(threads['plain']).values['reply']}")
    check(
        (info.status, len(payments_in(folder / "plain"))) == ("done", 1), "done, with one payment"
    )

    demo.phase("With an idempotency key, nobody has to look")
    report = build(saver, folder / "keyed", takes_keys=True).recover()
    check(report.resumed == [keyed_id], "the run was resumed")
    check(len(payments_in(folder / "keyed")) == 1, "the bank knew the key, and paid once")


if __name__ == "__main__":
    with start(__doc__) as demo, tempfile.TemporaryDirectory() as folder:
        if demo.url == "embedded://":
            sys.exit("Another process cannot see this one's memory. Use embedded:///demo.db.")
        main(demo, Path(folder))
