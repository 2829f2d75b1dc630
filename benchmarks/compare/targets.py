"""Printing results beside their targets."""


def print_targets(rows):
    """Print each row as it comes, and return whether all met their targets. A row with no target has None."""
    all_met = True
    for label, result, detail, target, met in rows:
        verdict = "" if met is None else "met" if met else "MISSED"
        print(f"{label:27}{result:22}{detail:50}{target:14}{verdict}", flush=True)
        all_met &= verdict != "MISSED"
    return all_met
