"""Reads data tables (delimited text, Excel workbooks and Parquet) into columns of text."""
