"""Each family's loss and its derivatives in the linear predictor.

Every module here that defines ``OBJECTIVE``, a `base.Objective`, is compiled into `likelihood`.
"""
