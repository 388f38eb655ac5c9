"""Tools that know nothing of tables. Each module can be read alone, so start with the one that you need.

- Stored files: ``archive`` is the format, and ``migrations`` and ``pickles`` open those of earlier releases.
- Running on torch: ``processes`` share a distributed fit, ``workers`` load batches, and ``torch_state`` guards torch's
  global state.
- Arithmetic: ``linalg`` and ``hashing``.
- ``display`` shows text and progress, and ``optional`` imports an extra. These two and ``pickles`` need neither NumPy
  nor torch, since the command loads them before it prints its help.
"""
