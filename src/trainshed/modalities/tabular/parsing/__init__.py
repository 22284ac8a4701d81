"""Parsing of CSV and Parquet files into typed columns."""
