from benchmarks.faults import campaign


def test_a_short_seeded_campaign_harms_nothing():
    result = campaign(backend="auto", kills=10, repeats=1, outage=6.0, seed=1)
    assert result["jobs"] > 20
    assert result["harm"] == {"lost": [], "left_or_held": [], "drained": [], "failed_hooks": 0}
    assert result["ledger_error"] < 0.05  # the whole campaign must be within 1%; here one second is a larger share
