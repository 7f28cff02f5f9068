"""An event-sourced conversation store with asynchronous agents."""

from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)
