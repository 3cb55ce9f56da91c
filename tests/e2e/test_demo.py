from tests.e2e.harness import berth


def test_the_demo_shows_cards_a_reason_a_reclaim_and_a_replay(tmp_path):
    state = f"--state-dir={tmp_path / 'state'}"
    try:
        demo = berth("sandbox", "demo", state)
    finally:
        berth("sandbox", "down", state)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    for words in ("demo/notebook", "wanted 60000 MiB, free 40960 MiB", "takes back its share", "Verified: "):
        assert words in demo.stdout
