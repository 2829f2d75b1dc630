from fastlap._core.tape.operation import Operation

class Recurrence(Operation):
    def __init__(self, rows: int, columns: int, order: int) -> None: ...
