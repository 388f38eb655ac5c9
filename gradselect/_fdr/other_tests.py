"""The former home of ``target_readings``."""

from gradselect._fdr.target_readings import merge_necessary, merge_relevant, readings_of  # noqa: F401
