"""The instructions for a term: on the FPU, and on Helium where it has lanes."""

from collections.abc import Collection, Iterable, Sequence

from tvmicro.kernels.float32.terms import LANES, RELATIONS, Term
from tvmicro.kernels.helium.common import Helium
from tvmicro.machine.isa.arm import CONDITIONS, LOW_FIRST, SINGLE, VECTOR, is_modified_immediate
from tvmicro.machine.operands import Bank, Holder, Lane, Register
from tvmicro.targets import Target

Word = Holder | int
"""A number is the bits of a constant."""

_FLOAT = {"+": "vadd", "-": "vsub", "*": "vmul", "/": "vdiv", "abs": "vabs", "sqrt": "vsqrt"}
_INTEGER = {"+": "add", "-": "sub", "&": "and", "|": "orr", "^": "eor", "<<": "lsl", ">>": "asr"}
_COMMUTING = ("+", "*", "&", "|", "^")
_SIGNED = dict(zip(RELATIONS, ("lt", "le", "gt", "ge", "eq", "ne"), strict=True))
_ORDERED = _SIGNED | {"<": "mi", "<=": "ls"}  # "lt" and "le" also hold for NaN
_MIRRORED = {"<": ">", "<=": ">="}
_WORD = 2**32


def bank_of(word: Word) -> Bank:
    own = word.bank[0] if not isinstance(word, int | Register) else word
    return VECTOR if own in VECTOR else SINGLE if own in SINGLE else LOW_FIRST


def immediate_form(op: str, number: int) -> tuple[str, int] | None:
    """Of an operation on integers whose second operand is this constant."""
    if op in ("<<", ">>") or is_modified_immediate(number):
        return _INTEGER.get(op, "cmp"), number
    opposite, other = {"+": "sub", "-": "add", "&": "bic"}.get(op), (~number if op == "&" else -number) % _WORD
    return (opposite, other) if opposite and is_modified_immediate(other) else None


class Arithmetic(Helium):
    """A word is moved between the banks of registers as its readers need."""

    def __init__(self, target: Target, name: str, declarations: Sequence[str], purpose: str, shares: bool) -> None:
        """Where it `shares`, a constant stays in its register for its next reader."""
        super().__init__(target, name, declarations, purpose)
        self._shares = shares
        self._lasting: dict[tuple[Word, Bank], Holder] = {}
        self._copies: dict[tuple[Word, Bank], Holder] = {}

    def flush(self, keep: Iterable[Holder] = ()) -> None:
        super().flush(keep)
        self._copies = {}

    def keep(self, number: int, bank: Bank) -> None:
        """In a register of its own, from now on."""
        register = self.take(SINGLE if bank is SINGLE else None)
        self._lasting[number, bank] = self.copy(number, bank, register)

    def within(self, bank: Bank, word: Word) -> Holder:
        """To read."""
        if not isinstance(word, int) and bank_of(word) is bank:
            return word
        is_at_hand = (word, bank) in self._copies and (self._shares or not isinstance(word, int))
        if not is_at_hand and (word, bank) not in self._lasting:
            self._copies[word, bank] = self.copy(word, bank)
        return self._lasting.get((word, bank)) or self._copies[word, bank]

    def copy(self, word: Word, bank: Bank, into: Holder | None = None) -> Holder:
        """To overwrite."""
        result, source = into or self.value(bank), self._lasting.get((word, bank), word)
        if bank is not LOW_FIRST and bank_of(source) is not bank:
            return self("vmov" if bank is SINGLE else "vdup.32", self.within(LOW_FIRST, source), into=result)
        if isinstance(source, int):
            self.move(result, source)
            return result
        is_within = bank_of(source) is bank is not VECTOR
        return self(("vmov.f32" if bank is SINGLE else "mov") if is_within else "vmov", source, into=result)

    def _writable(self, word: Word, bank: Bank, spent: Collection[Word]) -> Holder:
        if isinstance(word, int) or word not in spent or bank_of(word) is not bank:
            return self.copy(word, bank)
        self._copies = {key: held for key, held in self._copies.items() if key[0] is not word}
        return word

    def compute(self, term: Term, words: Sequence[Word], spent: Collection[Word], into: Holder | None = None) -> Holder:
        """It may overwrite those of the operands that are `spent`. `into` is one of those: the total to update."""
        if term.has_lanes:
            return self._on_vectors(term, words, spent, into)
        op = term.op
        if op == "lane":
            return self("vmov.f32", Lane(self.within(VECTOR, words[0]), term.detail), into=SINGLE)
        if op in RELATIONS:
            return self._choice(op, term.on_floats, words, spent)
        if op in ("max", "min"):
            return self._choice("<" if op == "max" else ">", True, [*words, *words[::-1]], [into] if into else spent)
        if not term.on_floats:
            a, b = words[::-1] if op in _COMMUTING and isinstance(words[0], int) else words
            name, second = self._second(op, b)
            return self(name, self.within(LOW_FIRST, a), second)
        if op in ("fma", "fms"):
            factors = [self.within(SINGLE, word) for word in words[1:]]
            return self(f"v{op}.f32", *factors, into=self._writable(words[0], SINGLE, spent))
        name = "vcvt.f32.s32" if op == "float" else f"{_FLOAT[op]}.f32"
        return self(name, *(self.within(SINGLE, word) for word in words), into=into or SINGLE)

    def _second(self, op: str, word: Word) -> tuple[str, Word]:
        form = immediate_form(op, word) if isinstance(word, int) else None
        return form or (_INTEGER.get(op, "cmp"), self.within(LOW_FIRST, word))

    def _choice(self, relation: str, on_floats: bool, words: Sequence[Word], spent: Collection[Word]) -> Holder:
        (a, b, chosen, other), condition = words, (_ORDERED if on_floats else _SIGNED)[relation]
        bank = SINGLE if on_floats or SINGLE in (bank_of(chosen), bank_of(other)) else LOW_FIRST
        if chosen in spent and other not in spent:
            chosen, other, condition = other, chosen, CONDITIONS[condition]
        if on_floats:
            compared: tuple[Word, ...] = self.within(SINGLE, a), self.within(SINGLE, b)
        else:
            compared = self.within(LOW_FIRST, a), self._second(relation, b)[1]
        moved, result = self.within(bank, chosen), self._writable(other, bank, spent)
        self.ready(moved)  # so that no load comes under the condition
        self.do("vcmp.f32" if on_floats else "cmp", *compared)
        if on_floats:
            self.do("vmrs", "APSR_nzcv", "fpscr")
        self.do("it", condition)
        return self(f"vmov{condition}.f32" if bank is SINGLE else f"mov{condition}", moved, into=result)

    def ready(self, *holders: Holder) -> None:
        """Loads them now, and not at their first use."""
        for holder in holders:
            self._prepare(holder)

    def _pair(self, a: Word, b: Word, commutes: bool) -> tuple[Holder, Holder]:
        """Only the second may be a core register."""
        a, b = (b, a) if commutes and bank_of(a) is not VECTOR else (a, b)
        return self.within(VECTOR, a), self.within(VECTOR if bank_of(b) is VECTOR else LOW_FIRST, b)

    def _on_vectors(self, term: Term, words: Sequence[Word], spent: Collection[Word], into: Holder | None) -> Holder:
        op = term.op
        if op in ("fma", "fms"):
            return self._fused(op, words, spent)
        if op in ("+", "-", "*"):
            name = f"{_FLOAT[op]}.{'f' if term.on_floats else 'i'}32"
            return self.vector(name, *self._pair(words[0], words[1], op != "-"), into=into)
        if op in ("<<", ">>"):
            return self.vector("vshl.i32" if op == "<<" else "vshr.s32", *words)
        if op in RELATIONS:
            # Helium has no test of "less" that fails for NaN.
            is_mirrored = term.on_floats and op in _MIRRORED
            compared = self._pair(words[is_mirrored], words[not is_mirrored], commutes=False)
            arms = [self.within(VECTOR, word) for word in words[2:]]
            self.do(
                f"vcmp.{'f' if term.on_floats else 's'}32", _SIGNED[_MIRRORED[op] if is_mirrored else op], *compared
            )
            return self.vector("vpsel", *arms)
        vectors = [self.within(VECTOR, word) for word in words]
        if op in ("/", "sqrt"):  # which only the FPU has
            result = self._writable(words[0], VECTOR, spent)
            for lane in range(LANES):
                self.do(f"{_FLOAT[op]}.f32", *(Lane(vector, lane) for vector in (result, result, *vectors[1:])))
            return result
        names = {"max": "vmaxnm.f32", "min": "vminnm.f32", "abs": "vabs.f32", "float": "vcvt.f32.s32"}
        return self.vector(names.get(op) or f"v{_INTEGER[op]}", *vectors, into=into)

    def _fused(self, op: str, words: Sequence[Word], spent: Collection[Word]) -> Holder:
        addend, *factors = words
        x, y = sorted(factors, key=lambda word: word not in spent)
        if op == "fma" and bank_of(addend) is not VECTOR and bank_of(x) is bank_of(y) is VECTOR:
            operands = self.within(VECTOR, y), self.within(LOW_FIRST, addend)
            return self.vector("vfmas.f32", *operands, into=self._writable(x, VECTOR, spent))
        operands = self._pair(x, y, True) if op == "fma" else (self.within(VECTOR, x), self.within(VECTOR, y))
        return self.vector(f"v{op}.f32", *operands, into=self._writable(addend, VECTOR, spent))
