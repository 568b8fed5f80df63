"""Runs the federated algorithms in separate processes, with Flower as the transport.

    server -- ServerApp -- SuperLink == network == SuperNode -- ClientApp -- client

Flower starts each app in a process of its own, and a new ClientApp for every message. The two apps
therefore only relay messages. The data, the compiled code and the privacy accounting stay in the
processes of the commands `server` and `client`, which never import Flower.
"""
