"""Tell which environment variables may hold a secret, so that they are never recorded."""

import re

# InfiniBand's PKEY is the number of a partition, and BYPASS is no password.
_SECRET_NAME = re.compile(
    r"(?<!_P)KEY|(?<!BY)PASS|PWD|(?:^|_)(?:PW|PAT$|JWT|DSN)(?:_|$)"
    r"|TOKEN|SECRET|AUTH|CRED(?!IT)|COOKIE|BEARER|PRIVATE|SIGNATURE",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"://[^/]*@|://.*\?.*=")  # A URL with a password or a query.


def looks_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))
