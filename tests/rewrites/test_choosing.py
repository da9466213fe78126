"""Which option a site takes, and how measured regions are put together."""

from dispatch_ir.rules import Alternatives, LayerChoice, Report
from rewrites.choosing import choose_option
from rewrites.ir.graph import Graph
from tuner.job.drafts import Profile, regions

A, B, C = (frozenset({f"tuner#{n}"}) for n in range(3))


def chosen(site, picks):
    offer, report = Alternatives(dict.fromkeys(("4x4", "2x2", "direct")), site), Report()
    keyed = {("winograd", at): option for at, option in picks.items()}
    option = choose_option(keyed, report, "winograd", offer, None, Graph(()))
    assert report.choices["winograd", site].option == option
    return option


def test_a_site_takes_the_option_of_the_most_similar_one():
    known = {"14x14x256xf32 of 3x3x256": "2x2", "20x20x256xf32 of 3x3x256": "direct"}
    assert chosen("14x14x256xf32 of 3x3x256", known) == "2x2"
    assert chosen("14x15x256xf32 of 3x3x256", known) == "2x2"
    assert chosen("19x20x256xf32 of 3x3x256", known) == "direct"


def test_a_site_with_no_like_keeps_its_guess():
    known = {"14x14x256xf32 of 3x3x256": "2x2", "7x7x64xf32 of 3x3x64": "6x6"}
    for site in "56x56x256xf32 of 3x3x256", "14x14x256xf16 of 3x3x256", "7x7x64xf32 of 3x3x64":
        assert chosen(site, known) == "4x4"


def test_layers_that_share_a_dispatch_in_either_build_are_one_region():
    assert set(regions([A, B, C, A | B])) == {A | B, C}


def test_a_region_is_taken_over_with_its_costs_and_its_choices():
    def choice(origin, option):
        return LayerChoice("stage_rows", min(origin), option, ("joined", "apart"), (*origin,))

    base = Profile(((A, 2.0), (B, 3.0), (C, 4.0)), (choice(A | B, "apart"), choice(C, "apart")))
    draft = Profile(((A | B, 4.0), (C, 9.0)), (choice(A | B, "joined"), choice(C, "joined")))
    best = base.patched(A | B, draft)
    assert best.total == 8.0
    assert {x.site: x.option for x in best.choices} == {"tuner#0": "joined", "tuner#2": "apart"}
