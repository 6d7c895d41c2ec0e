"""LangGraph's own conformance suite."""

from langgraph.checkpoint.conformance import checkpointer_test, validate


async def test_all_81_conformance_tests_pass(backend):
    @checkpointer_test(name="AerospikeSaver")
    async def open_saver():
        yield backend.open()

    results = (await validate(open_saver)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    # The suite reports success when it skips a capability, so count.
    assert sum(result.tests_passed for result in results) == 81
