import numpy as np
import pyarrow as pa
import pytest

from streamscale.core.text_index import TextIndex, fingerprints

# The last differs only where no fingerprint looks.
FORMS = ["{}", "{:08x}", "é\0{}\0", "https://example.com/{}/view", "a" * 60 + "{:05}" + "z" * 9]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [1, 900, 9000])
def test_each_value_is_found_as_in_a_dict(form, count):
    texts = [b"", *(form.format(n).encode() for n in range(6000))]
    known = {text: place for place, text in enumerate(texts[:4000])}
    drawn = [texts[n] for n in np.random.default_rng(0).integers(0, len(texts), count)]
    values = [*drawn, None, b"", b"\0", b"long" * 50]
    places, is_found = TextIndex(pa.array(known)).find(pa.array([b"cut off", *values])[1:])
    assert np.where(is_found, places, -1).tolist() == [known.get(value, -1) for value in values]


def test_a_fingerprint_does_not_depend_on_its_neighbours():
    texts = [bytes(range(size)) for size in range(80)]
    alone = [fingerprints(pa.array([text]))[0] for text in texts]
    assert fingerprints(pa.array(texts)).tolist() == alone and len(set(alone)) == len(texts)
