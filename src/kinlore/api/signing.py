"""The key that signs a BOINC app, in the forms that the client knows: RSA-1024 over MD5."""

import os
import textwrap
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa, utils

from kinlore.base.errors import InputError

_BITS, _BYTES, _EXPONENT = 1024, 128, 65537


def create_key(path: Path) -> rsa.RSAPrivateKey:
    key = rsa.generate_private_key(_EXPONENT, _BITS)
    text = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise InputError(f"Cannot write the key {path}: {error.strerror}.") from None
    return key


def read_key(path: Path) -> rsa.RSAPrivateKey:
    try:
        with path.open("rb") as file:
            key = serialization.load_pem_private_key(file.read(2**16), None)
    except OSError as error:
        raise InputError(f"Cannot read the key {path}: {error.strerror}.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, rsa.RSAPrivateKey) or key.key_size != _BITS:
        raise InputError(f"{path} is not a private key that 'kinlore boinc keygen' made.")
    return key


def public_text(key: rsa.RSAPrivateKey) -> str:
    numbers = key.public_key().public_numbers()
    return f"{_BITS}\n" + _hex_block(numbers.n.to_bytes(_BYTES) + numbers.e.to_bytes(_BYTES))


def sign(key: rsa.RSAPrivateKey, md5: str) -> str:
    return _hex_block(key.sign(md5.encode(), padding.PKCS1v15(), utils.NoDigestInfo()))


def is_signed(public: str, md5: str, signature: str) -> bool:
    try:
        both = _from_hex_block(public.partition("\n")[2])
        key = rsa.RSAPublicNumbers(int.from_bytes(both[_BYTES:]), int.from_bytes(both[:_BYTES]))
        signed = key.public_key().recover_data_from_signature(
            _from_hex_block(signature), padding.PKCS1v15(), utils.NoDigestInfo()
        )
    except (InvalidSignature, ValueError):
        return False
    return signed == md5.encode()


def _hex_block(data: bytes) -> str:
    return "\n".join([*textwrap.wrap(data.hex(), 64), ".", ""])


def _from_hex_block(text: str) -> bytes:
    return bytes.fromhex(text.replace(".", ""))
