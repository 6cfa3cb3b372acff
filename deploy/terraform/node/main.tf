# The configuration that all clouds share. It needs no provider.

terraform {
  required_version = ">= 1.6"
}

locals {
  is_server   = var.role == "server"
  daemon      = local.is_server ? "rendezvousd" : "relayd"
  domain      = lower(trimspace(var.domain))
  has_tls     = local.domain != ""
  host        = local.has_tls ? local.domain : var.address
  secret_file = abspath(pathexpand(var.secret_file))
  relays_file = local.is_server && var.relays_file != "" ? abspath(pathexpand(var.relays_file)) : ""
  public_key  = local.is_server ? trimspace(file("${local.secret_file}.pub")) : ""

  # The directories that systemd creates for the unit in cloud-init.yaml.
  credentials = "/run/credentials/punchthrough.service"
  state_dir   = "/var/lib/punchthrough"

  flags = merge(
    { state-dir = local.state_dir },
    local.has_tls ? { domain = local.domain } : {},
    local.is_server ? {
      key-file    = "${local.credentials}/secret"
      public-host = local.host
      node-host   = var.address
      relays      = "${local.credentials}/relays"
      } : {
      secret-file = "${local.credentials}/secret"
    },
    var.settings,
  )
  # A blank setting is passed on, so that the daemon refuses it by name.
  environment = join("\n", [
    for flag, value in local.flags : "${upper(replace("${local.daemon}_${flag}", "-", "_"))}='${value}'"
  ])

  source = abspath("${path.module}/../../..")
  source_files = [
    for name in sort(setunion(["go.mod", "go.sum"], fileset(local.source, "{cmd,internal,pkg}/**"))) :
    "${local.source}/${name}" if !endswith(name, "_test.go")
  ]
}

# Secrets go from their files straight into SSH. The state has only a hash.
resource "terraform_data" "daemon" {
  triggers_replace = {
    machine     = var.machine_id
    environment = local.environment
    files       = sha256(join("", [for name in concat(local.source_files, compact([local.secret_file, local.relays_file])) : filesha256(name)]))
  }

  provisioner "local-exec" {
    interpreter = ["sh"]
    command     = "${path.module}/upload.sh"
    environment = {
      ADDRESS     = var.address
      DAEMON      = local.daemon
      ENVIRONMENT = local.environment
      MACHINE_ID  = var.machine_id
      PUBLIC_KEY  = local.public_key
      RELAYS_FILE = local.relays_file
      SECRET_FILE = local.secret_file
      SOURCE      = local.source
      SSH_USER    = var.ssh_user
    }
  }
}
