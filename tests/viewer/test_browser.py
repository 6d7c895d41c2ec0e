"""What people do, in a real browser."""

import threading

import pytest
from langchain_core.messages import AIMessage
from playwright.sync_api import expect
from starlette.responses import Response

from langgraph_aerospike import TimeTravel
from tests.support.browser import serving
from tests.support.graphs import chat, nested_approval, on, say
from tests.viewer import samples
from tests.viewer.client import button


@pytest.fixture
def backend(best_backend):
    return best_backend


def test_find_a_thread_walk_its_steps_and_go_back_by_keyboard(saver, visit):
    say(chat(saver), on("wanted"), "hello", "my headphones broke")
    say(chat(saver), on("other"), "hello")
    page = visit()
    expect(page.locator(".latest")).to_contain_text(["re: hello", "re: my headphones broke"])
    page.keyboard.type("/HEADPHONES\n")
    expect(page.locator(".rows .name")).to_have_text(["wanted"])
    page.keyboard.press("Tab")
    page.locator("main").press("j")
    page.keyboard.press("Enter")
    heading = page.locator(".inspector h2")
    expect(heading).to_have_text("Step 3")
    page.keyboard.press("j")
    expect(heading).to_have_text("Step 4")
    for step in ("Step 3", "Step 1"):
        page.keyboard.press("k")
        expect(heading).to_have_text(step)
    expect(page.locator("[aria-current=step]")).to_be_focused()
    expect(page.locator(".card.chosen")).to_contain_text("re: hello")
    shared = page.url
    page.go_back()
    expect(heading).to_have_text("Step 3")
    for _ in range(3):
        page.go_back()
    expect(page.get_by_label("Phrase, title or id")).to_have_value("HEADPHONES")
    page.goto(shared)
    expect(heading).to_have_text("Step 1")
    assert "token" not in shared


def test_edit_fork_watch_the_run_and_compare(saver, visit):
    may_decide = threading.Event()
    graph = samples.tickets(saver, lambda state: state["amount"] == 40 or may_decide.wait(60))
    graph.invoke({"request": "pay"}, on())
    page = visit(graph, writable=True)
    page.goto("thread?id=t")
    page.locator(".tree a", has_text="price").click()
    expect(page.locator(".inspector h2")).to_have_text("Step 1")
    button(page, "Edit amount").click()
    page.get_by_label("amount, as JSON").fill("fifty")
    page.get_by_label("The new thread's id").fill("fixed")
    page.get_by_label("decide", exact=True).check()
    button(page, "Fork and run").click()
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    page.get_by_label("amount, as JSON").fill("55")
    button(page, "Fork and run").click()
    try:
        expect(page.get_by_role("status")).to_have_text("Running decide…")
        expect(page.locator(".tree .name")).to_have_text(["input", "price", "edit"])
    finally:
        may_decide.set()
    expect(page.locator(".tree .name").last).to_have_text("decide")
    expect(page.get_by_role("status")).to_have_text("The run is over.")
    page.get_by_role("link", name="Compare with the original").click()
    expect(page.locator(".comparison > .change del")).to_have_text(["40"])
    expect(page.locator(".comparison > .change ins")).to_have_text(["55"])


def test_open_a_subgraph_answer_it_and_look_after_the_thread(saver, visit):
    (graph := nested_approval(saver)).invoke({"log": []}, on())
    page = visit(graph, writable=True)
    page.get_by_role("link", name="Inbox").click()
    button(page, "Answer").click()
    page.get_by_label("Your answer").fill("go ahead")
    button(page, "Answer and run").click()
    expect(page.locator(".tree .name").last).to_have_text("finish")
    page.get_by_text("Subgraph call in review").click()
    expect(page.locator(".subgraph .card.answer")).to_contain_text("go ahead")

    button(page, "Rename").click()
    page.get_by_label("Title").fill("Reviewed")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Reviewed")
    button(page, "Export").click()
    with page.expect_download() as download:
        button(page, "Download").click()
    assert download.value.path().read_bytes().startswith(b"SQLite")
    button(page, "Delete").click()
    # The harmless button has the focus.
    expect(button(page, "Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    assert saver.threads()
    button(page, "Delete").click()
    button(page, "Delete for good").click()
    expect(page.get_by_text("No threads yet")).to_be_visible()


def test_mark_any_two_steps_in_a_narrow_dark_window(saver, visit):
    say(graph := chat(saver), on(), "a refund " + "x" * 300)
    TimeTravel(graph).fork("t@0", thread_id="other")
    samples.converse(saver, on("photo"), samples.photo_message(samples.png(600)), AIMessage("Oh."))
    page = visit(viewport={"width": 360, "height": 700}, color_scheme="dark")
    overflow = "document.documentElement.scrollWidth - innerWidth"
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 19, 24)"
    page.goto("thread?id=t")
    assert page.evaluate(overflow) <= 0
    button(page, "Mark for comparing").click()
    page.goto("thread?id=photo")
    page.locator(".card img").scroll_into_view_if_needed()
    expect(page.locator(".card img")).to_have_js_property("naturalWidth", 600)
    button(page, "Compare with the marked step").click()
    expect(page.get_by_text("They have no checkpoint in common")).to_be_visible()
    assert page.evaluate(overflow) <= 0


OUT_OF_REACH = """() =>
    [...document.querySelectorAll(":is(main, .top) :is(a, button, input, summary)")]
    .filter((control) => control.checkVisibility() && !control.closest(".tabs"))
    .filter((control) => {
        control.scrollIntoView({ block: "center", inline: "center" });
        const box = control.getClientRects()[0];
        const hit = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
        return !control.contains(hit) || box.x < 0 || box.right > innerWidth;
    })
    .map((control) => control.textContent.trim())"""


@pytest.mark.parametrize("width", [340, 1000])
def test_every_control_can_be_clicked_in_a_narrow_window(saver, visit, width):
    say(graph := chat(saver), on(user_id="c100"), *["a question " * 20] * 4)
    say(graph, TimeTravel(graph).fork("t@7"), "another")
    saver.update_thread("t", metadata={"title": "A long title " * 20})
    page = visit(graph, writable=True, viewport={"width": width, "height": 700})
    for link in ("./", "thread?id=t", "compare?a=t@1&b=t"):
        page.goto(link)
        assert page.evaluate(OUT_OF_REACH) == [], link
    page.goto("thread?id=t")
    page.locator(".menu summary").click()
    assert page.locator(".menu ul").bounding_box()["x"] >= 0


def test_browse_search_and_delete_memories(memories, visit):
    with memories.open() as store:
        for user, key in [("c1", "tea"), ("c1", "cake"), ("c2", "tea")]:
            store.put(("users", user), key, {"text": f"Likes {key}"})
        page = visit(store=store, writable=True)
        for name in ("Memories", "users", "c1"):
            page.get_by_role("link", name=name, exact=True).click()
            expect(page.locator("h1 a").last).to_have_text(name)
        page.keyboard.type("/likes tea\n")
        expect(page.locator(".rows .name")).to_have_text(["tea"])
        button(page, "Delete tea").click()
        button(page, "Delete for good").click()
        expect(page.get_by_text("No memory matches")).to_be_visible()
        left = {(item.namespace[-1], item.key) for item in store.search(())}
        assert left == {("c1", "cake"), ("c2", "tea")}


def test_loading_and_a_viewer_that_has_stopped_are_shown(saver, visit):
    page, held = visit(), []
    page.route("**/waiting", lambda route: held.append(route))
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    held.pop().abort()
    expect(page.get_by_role("status")).to_contain_text("The viewer does not answer")
    expect(page.get_by_role("progressbar")).to_be_hidden()


def test_stored_text_runs_nothing_and_fetches_nothing(memories, saver, visit):
    fetched = []

    async def remote(scope, receive, send):
        fetched.append(scope["path"])
        await Response(samples.png(1))(scope, receive, send)

    with (
        serving(lambda _: remote) as (_, other),
        memories.open() as store,
    ):
        thread_id = samples.hostile(saver, other.rstrip("/"))
        store.put(("<b>x</b>",), samples.SCRIPT, {samples.SCRIPT: f"{other}memory.png"})
        # With the policy off, this shows that the pages are safe without it too.
        page = visit(store=store, writable=True, bypass_csp=True)

        def check():
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            expect(page.locator("body")).to_contain_text("<script>window.ran=1</script>")
            expect(page.locator(":is(main, dialog) :is(img, script, b, [onerror])")).to_have_count(
                0
            )
            assert page.evaluate("window.ran") is None

        expect(page.locator(".latest")).to_contain_text("<img src=x")
        check()
        page.locator(".rows .name").click()
        expect(page.locator("h1")).to_have_text(thread_id)
        check()
        expect(page.locator(".prose strong")).to_have_text("bold")
        links = page.locator(".prose a").evaluate_all("links => links.map(a => a.href)")
        assert links == [f"{other}page"]
        button(page, "Fork here").click()
        button(page, "Fork").click()
        page.get_by_role("link", name="Compare with the original").click()
        expect(page.locator(".comparison")).to_be_visible()
        check()
        page.goto("memories", wait_until="networkidle")
        check()
        assert fetched == []
        page.goto(links[0])
        assert "/page" in fetched
