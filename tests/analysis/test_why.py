import pytest

import xlabench as xb
from xlabench.passes import CallInliner
from xlabench.passes.layout import LayoutAssignment

MODULE = xb.parse("""
f {
  p = f32[4,6] parameter(0)
  ROOT n = f32[4,6] negate(p), metadata={source_file="model.py" source_line=12}
}
ENTRY main {
  w = f64[4,6]{0,1} parameter(0)
  small = f32[4,6] convert(w)
  c = f32[4,6] call(small), to_apply=f
  ROOT r = f64[4,6] convert(c)
}""")


def test_an_untouched_instruction_is_its_own_original():
    why = xb.why(MODULE, "n")
    assert (why.steps, why.originals, why.chains, str(why.source)) == ((), ("f/n",), (), "model.py:12")
    assert "as it was loaded" in repr(why)


def test_a_rewritten_instruction_names_its_passes_its_original_and_its_line():
    module = LayoutAssignment()(CallInliner()(MODULE).with_layouts({"result": "{0,1}"}))
    why = xb.why(module, "n")
    assert [(step.pass_name, step.rule) for step in why.steps] == [
        ("call-inliner", ""),
        ("layout-assignment", "propagation"),
    ]
    assert why.originals[0] == "f/n"
    assert all(text in repr(why) for text in ("call-inliner", "is passed in {0,1}", "f/n", "model.py:12"))


def test_a_copy_gives_the_two_chains_that_met():
    module = LayoutAssignment()(CallInliner()(MODULE))
    why = xb.why(module, "copy.1")
    assert why.chains == (
        ("parameter w is passed in {0,1}", "convert small has {0,1}", "negate n has {0,1}"),
        ("the result is returned in {1,0}", "convert r has {1,0}"),
    )
    assert why.summary == "parameter w is passed in {0,1}; the result is returned in {1,0}"


def test_a_long_chain_keeps_its_ends():
    lines = "\n".join(f"v{i + 1} = f32[4,6] negate(v{i})" for i in range(100))
    module = LayoutAssignment()(xb.parse(f"ENTRY main {{ v0 = f32[4,6]{{0,1}} parameter(0)\n{lines} }}"))
    chain = xb.why(module, module.entry.root).chains[0]
    assert chain[:2] == ("parameter v0 is passed in {0,1}", "96 more arrays follow it")
    assert chain[-1] == "negate v100 has {0,1}"


def test_a_written_copy_says_what_it_does():
    module = xb.parse("ENTRY main { x = f32[2,3] parameter(0)\n ROOT c = f32[2,3]{0,1} copy(x) }")
    assert "turns f32[2,3]{1,0} into f32[2,3]{0,1}" in xb.why(module, "c").summary


@pytest.mark.parametrize(("module", "message"), [(MODULE, "did you mean 'small'"), ("text", "expected a Module, got")])
def test_bad_arguments(module, message):
    with pytest.raises(xb.Error, match=message):
        xb.why(module, "smal")


LOOP = """HloModule m, is_scheduled=true
    again { s = (f32[8], f32[1]) parameter(0)  ROOT c = pred[] constant(true) }
    step {
      s = (f32[8], f32[1]) parameter(0)
      x = f32[8] get-tuple-element(s), index=0
      v = f32[1] get-tuple-element(s), index=1
      i = s32[] constant(0)
      kept = f32[8] copy(x)
      written = f32[8] dynamic-update-slice(kept, v, i)
      late = f32[1] dynamic-slice(x, i), dynamic_slice_sizes={1}
      ROOT t = (f32[8], f32[1]) tuple(written, late)
    }
    ENTRY e {
      a = f32[8] parameter(0)
      b = f32[1] parameter(1)
      m = f32[2,3]{1,0} parameter(2)
      own = f32[8] copy(a)
      start = (f32[8], f32[1]) tuple(own, b)
      loop = (f32[8], f32[1]) while(start), condition=again, body=step
      n = f32[2,3]{1,0} negate(m)
      turned = f32[2,3]{0,1} copy(n)
      ROOT product = f32[2,2] dot(turned, m), lhs_contracting_dims={1}, rhs_contracting_dims={1}
    }"""


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("kept", "%written writes in place, but the dynamic-slice %late still reads the old value"),
        ("own", "%loop writes in place, and the argument a is not donated"),
        ("turned", "the caller passes m as {1,0}; the dot %product takes {0,1}"),
    ],
)
def test_a_copy_of_xlas_is_explained_without_its_dump(name, words):
    answer = xb.why(xb.parse(LOOP), name)
    assert words in answer.summary and words.partition(";")[0] in xb.views.html(answer)


def test_a_copy_names_the_tuple_in_which_its_value_stands_twice():
    module = xb.parse("""HloModule m, is_scheduled=true
    ENTRY e {
      a = f32[8] parameter(0)
      n = f32[8] negate(a)
      c = f32[8] copy(n)
      one = (f32[8]) tuple(n)
      other = (f32[8]) tuple(c)
      both = (f32[8], f32[8]) tuple(n, c)
      ROOT r = tuple(one, other, both)
    }""")
    assert "%n stands twice in %both" in xb.why(module, "c").summary


def test_a_copy_of_a_loops_state_names_the_late_reader():
    module = xb.parse("""HloModule m, is_scheduled=true
        again { s = (f32[8], f32[8]) parameter(0)  ROOT no = pred[] constant(false) }
        swap { s = (f32[8], f32[8]) parameter(0)
               a = f32[8] get-tuple-element(s), index=0  b = f32[8] get-tuple-element(s), index=1
               old = f32[8] copy(a)  late = f32[8] reverse(old), dimensions={0}
               ROOT next = (f32[8], f32[8]) tuple(b, late) }
        ENTRY e { x = (f32[8], f32[8]) parameter(0)
                  ROOT w = (f32[8], f32[8]) while(x), condition=again, body=swap }""")
    reason = str(xb.why(module, "old"))
    assert "%b is the loop's next value for element 0 of its state" in reason and "%late still reads the old" in reason
