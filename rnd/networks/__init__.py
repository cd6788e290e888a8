"""The policy and the Q-network, and the layers that they and the bonus are made of."""
