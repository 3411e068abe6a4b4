"""How a kernel's variables are bound, and what a call must satisfy.

Each access is settled in one of three ways: it is proved here; or a constant-time condition on the sizes shows it
safe, with an exact search when that fails; or, if data decides it, the kernel checks it.
"""

from tecomp.contract.contract import Contract, derive_contract
from tecomp.contract.messages import Refusal

__all__ = ["Contract", "Refusal", "derive_contract"]
