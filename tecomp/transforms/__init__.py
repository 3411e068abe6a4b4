"""From a contract to a program, by passes that each give a new program. `pipeline.py` lists them."""
