output "server_url" {
  description = "The server URL, for games."
  value       = module.node.server_url
}

output "relay_line" {
  description = "The relay's line in a server's list, with SECRET for its secret."
  value       = module.node.relay_line
}

output "address" {
  description = "The static address, for the domain's A record."
  value       = aws_eip.this.public_ip
}
