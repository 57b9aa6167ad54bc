"""`graphlabel run`.

In the command's process, `launch` starts the program and `supervise` waits for it. In each of the program's Python
processes, `site/sitecustomize.py` waits for torch and then calls `start`, which may set up a `profile_window`. The two
sides share `settings`, the `journal`, and the names of the `outputs`.
"""
