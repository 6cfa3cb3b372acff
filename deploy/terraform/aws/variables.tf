variable "region" {
  description = "Such as eu-west-1. It must offer instance_type, and have its default VPC."
  type        = string
}

variable "instance_type" {
  description = "An x86-64 instance type. The free plan of a new AWS account accepts t3.micro, but not t2.micro."
  type        = string
  default     = "t3.micro"
  validation {
    # In a family's name, a g after the generation means a Graviton processor.
    condition     = !can(regex("^(a1|[a-z]+[0-9]+g)", lower(trimspace(var.instance_type))))
    error_message = "The image and the daemon are for x86-64, and instance_type is an Arm type. Choose one such as t3.micro."
  }
}

variable "ssh_public_key_file" {
  description = "The public half of a key that ssh uses by default, or that ssh-agent has."
  type        = string
  default     = "~/.ssh/id_ed25519.pub"
}

variable "ssh_from" {
  description = "The IPv4 range that may use SSH, such as 203.0.113.7/32. It must include this machine."
  type        = string
  validation {
    condition     = can(cidrnetmask(var.ssh_from))
    error_message = "Write an IPv4 range, such as 203.0.113.7/32."
  }
}

variable "secret_file" {
  description = "A server's key, with keygen's output beside it as FILE.pub, or a relay's secret."
  type        = string
}

variable "role" {
  description = "server for rendezvousd, which is a whole service, or relay for relayd."
  type        = string
  default     = "server"
}

variable "domain" {
  description = "A name that you point at the address. It goes in the URL, and turns on TLS on port 443."
  type        = string
  default     = ""
}

variable "relays_file" {
  description = "A list of relays for a server to use beside its own."
  type        = string
  default     = ""
}

variable "settings" {
  description = "More of the daemon's flags, such as { budget = \"500GB\" }."
  type        = map(string)
  default     = {}
}
