import sys
import threading

from dispatch_ir.loop_nest.expression import Literal, arith
from dispatch_ir.loop_nest.index import index
from dispatch_ir.loop_nest.nest import Loop, accumulator, fold


def test_threads_that_make_the_same_expressions_end_with_the_same_objects():
    loop, so_far = Loop.over("k", index(4)), accumulator("f32", "k")
    made = [[], []]

    def make(results):
        for number in range(1500):
            total = fold([loop], so_far, Literal("f32", number), arith("addf", so_far, so_far))
            whole = arith("negf", total)
            results.append((whole, (total if results is made[0] else whole).free))

    threads = [threading.Thread(target=make, args=(each,), daemon=True) for each in made]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(20)
    finally:
        sys.setswitchinterval(interval)
    assert len(made[0]) == 1500
    assert made[0] == made[1]
