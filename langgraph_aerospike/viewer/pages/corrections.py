"""What a rebase has reused, held and orphaned, and whether today's code goes the same way."""

from starlette.responses import Response

from langgraph_aerospike.errors import NotFoundError
from langgraph_aerospike.reports import RebaseReport
from langgraph_aerospike.runtime import follow
from langgraph_aerospike.timetravel import Rebase, replay_of
from langgraph_aerospike.viewer.display import timeline
from langgraph_aerospike.viewer.links import Fields, short_id
from langgraph_aerospike.viewer.responses import render
from langgraph_aerospike.viewer.site import Site

_CARDS_BEFORE = 8


def rebase(site: Site, query: Fields) -> Response:
    info = site.existing(query.required("id"))
    report = report_of(site, info.thread_id)
    is_behind = site.histories.has_gone_on_since(info)
    return render(site, "rebase.html", info=info, report=report, is_behind=is_behind)


def report_of(site: Site, fork_id: str) -> RebaseReport:
    site.require_graph_of(fork_id)
    return Rebase.of_fork(site.histories, fork_id).look()


def replay(site: Site, query: Fields) -> Response:
    """Nothing is live unless a dialog has asked, so loading this page has no effect."""
    site.require_graph_of(query.required("id"))
    history, live = site.history(query["id"], query["at"]), list[str]()
    if not query["result"]:
        report = follow(replay_of(site.histories, history.config))
    elif query["result"] in site.replays:
        report, live = site.replays[query["result"]]
    else:
        raise NotFoundError("The viewer no longer has that replay. Replay the thread again.")
    cards = []
    if report.diverged_at:
        story = site.history(query["id"], short_id(report.diverged_at)).last_steps()
        cards = timeline.cards(story, as_chat=timeline.has_messages(story))[-_CARDS_BEFORE:]
    info = site.existing(query["id"])
    return render(
        site, "replay.html", info=info, query=query, report=report, live=live, cards=cards
    )
