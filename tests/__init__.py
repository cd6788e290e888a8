from pathlib import Path

QUICK_START = str(Path(__file__).with_name("quick_start"))  # see its sitecustomize.py
