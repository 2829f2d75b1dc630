from fastlap._core.tape.inner import InnerFunction
from fastlap._core.tape.stepper import Stepper

class Radau(Stepper):
    def __init__(self, function: InnerFunction) -> None: ...
