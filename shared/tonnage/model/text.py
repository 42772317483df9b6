"""The text of a small file that a person saved: a token, a password or a certificate."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE


def saved_text(data: bytes) -> str:
    # PowerShell's `>` writes UTF-16.
    is_utf16 = data.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
