import pytest

from tonnage.model.text import appended, saved_text, unicode_text

UNMARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
WESTERN = ["größe", "équipe-données", "blåbær", "ÅÄÖ", "œuvre–€"]
NAMES = [*WESTERN, "支付", "платежи", "🚀"]


def table(name):
    return f"[nodes]\nname\n{name}\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["unmarked", "marked"])
@pytest.mark.parametrize("encoding", UNMARKED)
def test_every_form_of_unicode_is_read_without_its_mark(encoding, mark):
    for text in map(table, NAMES):
        data = (mark + text).encode(encoding)
        assert saved_text(data) == unicode_text(data) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("secret", ["", "a", "/@", "p$1", "`[:@.(=._?;*", "+/v8abc", "pä", "密码"])
def test_a_short_secret_is_read_exactly(secret, encoding):
    assert saved_text(secret.encode(encoding)) == secret


@pytest.mark.parametrize("name", WESTERN)
def test_windows_1252_is_read_however_late_it_shows(name):
    for text in (name, "n,1\n" * 600_000 + name):
        assert saved_text(text.encode("cp1252")) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf_16_may_start_with_a_title_in_any_script(encoding):
    text = "Отчёт\n" + table("a")
    assert saved_text(text.encode(encoding)) == text


def test_a_damaged_byte_shows_and_changes_no_other_character():
    assert saved_text(b"caf\xe9 " + "größe".encode()) == "caf\ufffd größe"
    assert saved_text("größe".encode() + b" caf\xe9") == "größe caf\ufffd"
    assert saved_text("größe".encode("utf-16")[:-1]) == "größ\ufffd"


def test_another_code_page_is_not_passed_off_as_western():
    assert saved_text("n,платежи".encode("cp1251")) == "n," + "\ufffd" * 7


def test_a_format_that_must_be_unicode_takes_nothing_else():
    with pytest.raises(UnicodeError):
        unicode_text('reason = "café"'.encode("cp1252"))


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["unmarked", "marked"])
@pytest.mark.parametrize("encoding", UNMARKED)
def test_text_is_appended_in_the_byte_order_of_the_file(encoding, mark):
    before = f"{mark}a = 1\n"
    assert appended(before.encode(encoding), "# é🚀") == f"{before}# é🚀".encode(encoding)
