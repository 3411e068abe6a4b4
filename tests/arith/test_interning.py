import threading

from tecomp.ir import expr
from tecomp.ir.expr import Call, Const, Var


def test_dead_nodes_leave_the_table_and_live_ones_stay():
    x = Var("x")
    kept = Call("add", x, Const(7))
    before = len(expr._interned)
    for number in range(2 * before + 100_000):
        Const(10**6 + number)
    assert len(expr._interned) < 2 * before + 50_000
    assert Call("add", x, Const(7)) is kept


def test_threads_get_one_node_for_one_expression():
    x, made = Var("x"), []
    threads = [
        threading.Thread(target=lambda: made.append([Call("mul", x, Const(n)) for n in range(20_000)]))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(made) == 4
    assert all(nodes == made[0] for nodes in made)
