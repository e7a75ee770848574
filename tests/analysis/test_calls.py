import random

from insitu.analysis.calls import call_graph, components, is_recursive
from insitu.syntax import parse_module


def module_of(edges):
    calls = ("".join(f"call @f{j}() : () -> ()\n" for j in callees) for callees in edges)
    return parse_module(
        "\n".join(f"func.func @f{i}() {{\n{c}return\n}}" for i, c in enumerate(calls))
    )


def numbered(module):
    return [[int(f.props["sym_name"][1:]) for f in group] for group in components(module)]


def test_components_agree_with_reachability():
    rng = random.Random(0)
    for _ in range(50):
        edges = [rng.sample(range(8), rng.randint(0, 2)) for _ in range(8)]
        reach = [{i, *callees} for i, callees in enumerate(edges)]
        for _ in range(3):
            reach = [set().union(*(reach[j] for j in row)) for row in reach]
        place = {i: n for n, group in enumerate(numbered(module_of(edges))) for i in group}
        for i in range(8):
            for j in reach[i]:
                assert place[j] == place[i] if i in reach[j] else place[j] < place[i]


def test_a_chain_deeper_than_the_stack():
    edges = [[i + 1] for i in range(2999)] + [[]]
    assert numbered(module_of(edges)) == [[i] for i in reversed(range(3000))]


def test_recursion_through_a_function_value():
    module = parse_module("""
    func.func @f() {
      %self = func.constant @f : () -> ()
      func.call_indirect %self() : () -> ()
      return
    }""")
    assert is_recursive(components(module)[0], call_graph(module))
