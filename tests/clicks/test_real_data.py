"""The quality of the click learners on public data."""

from experiments.clicks import studies


def test_ips_and_dla_close_half_of_gap_on_mq2007(real_data):
    result = studies.learn(real_data / "mq2007-85", fold=1, epochs=8)
    naive, ips, dla, labels = (item.mean_ndcg for item in result.results)
    assert min(ips, dla) - naive > (labels - naive) / 2 > 0.005


def test_pdgd_on_mq2008(real_data):
    assert studies.online(real_data / "mq2008").mean_ndcg >= 0.495
