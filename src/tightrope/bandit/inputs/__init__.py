"""What numbers does a request become?"""
