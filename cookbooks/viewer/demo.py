"""Open the viewer on what the demos store, with the support agent as its graph."""

import subprocess
import sys
import threading
from pathlib import Path

from langgraph_aerospike import AerospikeStore
from langgraph_aerospike.cli.app import main as command

COOKBOOKS = Path(__file__).parents[1]
sys.path[:0] = [str(COOKBOOKS), str(COOKBOOKS / "support-desk")]
import agent  # noqa: E402
import chats  # noqa: E402
from demo_support import Demo, start  # noqa: E402

MEMORIES = {
    ("users", "c100"): {"contact": {"text": "Prefers email to calls."}, "plan": {"tier": "plus"}},
    ("users", "c200"): {"delivery": {"text": "Leave parcels with the neighbour."}},
}


def run_demos(demo: Demo) -> None:
    for name in ("agent-path-correction", "support-desk"):
        print(f"Running the {name} demo.")
        words = [COOKBOOKS / name / "demo.py", "--url", demo.url, "--prefix", demo.prefix]
        subprocess.run([sys.executable, *words], stdout=subprocess.DEVNULL, check=True)


def add_everything(demo: Demo) -> None:
    run_demos(demo)
    with AerospikeStore.from_conn_string(demo.url, prefix=demo.prefix) as store:
        for namespace, memories in MEMORIES.items():
            for key, value in memories.items():
                store.put(namespace, key, value)
    print("Adding a thread in each status. A killed worker's shows once its lock has run out.")
    chats.add_troubled_threads(demo.saver, demo.url, demo.prefix)
    chats.add_threads_to_correct(demo.saver)
    for thread_id, title in chats.TITLES.items():
        demo.saver.update_thread(thread_id, metadata={"title": title})


if __name__ == "__main__":
    with start(__doc__, passes_on="the ui command") as demo:
        if not any(map(demo.saver.get_thread, chats.TITLES)):
            add_everything(demo)
        threading.Thread(target=chats.keep_talking, args=[demo.saver], daemon=True).start()
        options = ["--url", demo.url, "--prefix", demo.prefix, "--graph", f"{agent.__file__}:graph"]
        options += ["--open"] if demo.pauses else []
        command(["ui", *options, "--writable", *demo.other_options])
