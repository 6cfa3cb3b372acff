output "user_data" {
  description = "The cloud-init configuration."
  value       = file("${path.module}/cloud-init.yaml")
}

output "ports" {
  description = "The ports that the firewall must open, by name."
  value = merge(
    { udp = { protocol = "udp", port = 3478 }, tcp = { protocol = "tcp", port = 3478 } },
    local.is_server ? { second_udp = { protocol = "udp", port = 3479 } } : {},
    local.has_tls ? { tls = { protocol = "tcp", port = 443 } } : {},
  )
}

output "server_url" {
  description = "The server URL, for games."
  value       = local.is_server ? "punch://${local.host}:3478/${local.public_key}${local.has_tls ? "?tls=443" : ""}" : null
}

output "relay_line" {
  description = "The relay's line in a server's list, with SECRET for its secret."
  value       = local.is_server ? null : "${local.host}:3478 SECRET${local.has_tls ? " tls=443" : ""}"
}
