"""Arm's DSP extension: arithmetic on pairs of halves, and products that keep their upper word."""

from functools import partial

from tvmicro.machine.features import Feature
from tvmicro.machine.isa.table import Form, Table, immediate
from tvmicro.machine.isa.thumb import addend, both, shift, shifted, source, to
from tvmicro.machine.operands import Unit

TABLE = Table()
_product = partial(Form, unit=Unit.MULTIPLY_ADD, needs=Feature.DSP)
_bits = partial(Form, unit=Unit.BITS, needs=Feature.DSP)
_rotation = shift(ror=range(8, 25, 8))

TABLE.define("smuad smuadx smusd smusdx smulbb smulbt smultb smultt smulwb smulwt", _product((to, source, source)))
TABLE.define("smmul smmulr", _product((to, source, source)))
TABLE.define("smlad smladx smlsd smlsdx smlabb smlabt smlatb smlatt", _product((to, source, source, addend)))
TABLE.define("smlawb smlawt smmla smmlar smmls smmlsr usada8", _product((to, source, source, addend)))
TABLE.define("smlald smlaldx smlalbb smlalbt smlaltb smlaltt", _product((both, both, source, source)))
TABLE.define("sxtb16 uxtb16", _bits((to, shifted)), _bits((to, shifted, _rotation)))
TABLE.define("sxtab16 uxtab16 sxtab uxtab sxtah uxtah", _bits((to, source, shifted)))
TABLE.define("sxtab16 uxtab16 sxtab uxtab sxtah uxtah", _bits((to, source, shifted, _rotation)))
TABLE.define("pkhbt", _bits((to, source, shifted)), _bits((to, source, shifted, shift(lsl=range(1, 32)))))
TABLE.define("pkhtb", _bits((to, source, shifted, shift(asr=range(1, 33)))))
TABLE.define("qadd qsub qdadd qadd16 qsub16 qadd8 qsub8 shadd16 shsub16", _bits((to, source, source)))
# These set the flags that only SEL reads. It keeps its place among them by being conditional.
TABLE.define("sadd16 ssub16 sasx ssax sadd8 ssub8 uadd8 usub8", _bits((to, source, source)))
TABLE.define("sel", _bits((to, source, source), is_conditional=True))
TABLE.define("ssat16", _bits((to, immediate(range(1, 17)), source)))
TABLE.define("usat16", _bits((to, immediate(range(16)), source)))
