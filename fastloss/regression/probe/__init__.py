"""What runs inside each side's interpreter.

That may have another release of fastloss, or none, and Python 3.11. So this folder is copied out
under another name, and imports nothing from above.
"""
