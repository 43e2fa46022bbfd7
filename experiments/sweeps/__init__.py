"""Sweeps: a `plan` of validated points, executed on `local` cores or with `dask`, in one `output_directory`.

The entry point is `runner`.
"""
