import doctest

from wavelocus.simulation import protocols


def test_plugin_api_docstring_examples_run():
    result = doctest.testmod(protocols)
    assert result.attempted > 0
    assert result.failed == 0
