"""Where each new state goes: one class with `publish(state)` for each destination."""
