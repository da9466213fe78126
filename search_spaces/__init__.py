"""The vocabulary (dispatch, target, config) and the legal knobs of each op family."""
