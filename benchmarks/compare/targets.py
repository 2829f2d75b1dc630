"""Printing results beside their targets."""


def print_targets(rows):
    """Print each row as it comes, and return whether all met their targets."""
    all_met = True
    for label, result, detail, target, met in rows:
        print(f"{label:27}{result:22}{detail:50}{target:14}{'met' if met else 'MISSED'}", flush=True)
        all_met &= met
    return all_met
